# Completion for bf16rewrite. Options and their choices come from each command's help, which the table of options makes.
_bf16rewrite() {
    local commands="run bench compare tune grad train convert info exec"
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words= command=
    [[ " $commands " == *" ${COMP_WORDS[1]} "* ]] && command=${COMP_WORDS[1]}
    if [[ $current == -* ]]; then
        words=$("$1" $command --help 2>/dev/null | grep -oE -- '--[a-z0-9-]+' | sort -u)
    elif [[ $previous =~ ^--[a-z0-9-]+$ ]]; then
        words=$("$1" $command --help 2>/dev/null | grep -oE -- "$previous [a-z0-9-]+(\|[a-z0-9-]+)+" | cut -d' ' -f2 | tr '|' ' ')
    elif ((COMP_CWORD == 1)); then
        words=$commands
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _bf16rewrite bf16rewrite
