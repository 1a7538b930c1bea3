# Completion for bf16rewrite. Options come from each command's own help, so they cannot fall behind.
_bf16rewrite() {
    local commands="run bench compare tune grad train convert info exec"
    local current=${COMP_WORDS[COMP_CWORD]} words= command=
    [[ " $commands " == *" ${COMP_WORDS[1]} "* ]] && command=${COMP_WORDS[1]}
    case ${COMP_WORDS[COMP_CWORD - 1]} in
    --gray) words="mincut follow" ;;
    --preset) words="default paddle pure" ;;
    --rounding) words="nearest truncate" ;;
    --no-protect) words="index angle range norm tail difference offset state spectrum geometry choice quantized all" ;;
    --loss) words="cross-entropy binary-cross-entropy mse" ;;
    --deploy) words="anywhere here" ;;
    --optimizer) words="adam sgd" ;;
    *)
        if [[ $current == -* ]]; then
            words=$("$1" $command --help | grep -oE -- '--[a-z0-9-]+' | sort -u)
        elif ((COMP_CWORD == 1)); then
            words=$commands
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _bf16rewrite bf16rewrite
