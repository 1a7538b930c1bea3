#!/bin/sh
# Installs a wheel into a fresh environment outside the checkout, and runs the tests on it: all, or the files named.
# PRELOAD is for a sanitizer's library.
set -eu
tests=$(cd "$(dirname "$0")" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

python3 -m venv "$folder"
# shellcheck disable=SC2046
"$folder/bin/pip" install -q --no-compile "$1" pytest xxhash $(grep -E '^onnx(runtime(-genai)?)?==' "$tests/../../bench/requirements.txt")
shift
cd "$tests"
env -u BF16REWRITE LD_PRELOAD="${PRELOAD:-}" "$folder/bin/python" -B -m pytest -q -p no:cacheprovider "$@"
