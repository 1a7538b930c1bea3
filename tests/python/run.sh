#!/bin/sh
# Installs a wheel into a fresh environment outside the checkout, and runs the tests on it.
set -eu
tests=$(cd "$(dirname "$0")" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

python3 -m venv "$folder"
# shellcheck disable=SC2046
"$folder/bin/pip" install -q "$1" pytest xxhash $(grep -E '^onnx(runtime(-genai)?)?==' "$tests/../../bench/requirements.txt")
cd "$folder"
env -u BF16REWRITE bin/python -m pytest -q -p no:cacheprovider "$tests"
