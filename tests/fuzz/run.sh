#!/bin/sh
# Usage: run.sh FOLDER SECONDS TARGET...  A finding lands in FOLDER as TARGET-crash-*; once mended, keep it in kept/.
set -eu
folder=$1 seconds=$2
shift 2
for target in "$@"; do
    corpus=$folder/corpus/$target
    mkdir -p "$corpus"
    case $target in onnx | rewrite | run)
        for test in /usr/share/libonnx-testdata/data/*/*/; do
            [ ! -f "$test/model.onnx" ] || cp "$test/model.onnx" "$corpus/$(basename "$test")"
        done ;;
    esac
    case $target in xml | rewrite | run) cp tests/golden/*.xml "$corpus" ;; esac
    find tests/fuzz/kept -name "$target-*" -exec cp {} "$corpus" \;
    FUZZ_TARGET=$target ASAN_OPTIONS=allocator_may_return_null=1 "$folder/fuzzer" "$corpus" -max_len=4096 -timeout=10 \
        -max_total_time="$seconds" -malloc_limit_mb=20000 -artifact_prefix="$folder/$target-"
done
