#!/bin/sh
# Installs the last commit from its tarball and from a clone, deletes each source, and uses what was installed.
set -eu
project=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset ONEDNN_PREFIX MAKEFLAGS

scripts/install_deps.sh judges
host=$(echo "$project"/.deps/judges/lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so.*)
ln -s "$host" "$work/libonnxruntime.so.1"
case $ONNXRUNTIME_INCLUDE in /*) ;; *) ONNXRUNTIME_INCLUDE=$project/$ONNXRUNTIME_INCLUDE ;; esac

make -s dist
mkdir "$work/tarball"
tar -xzf bf16rewrite-*.tar.gz -C "$work/tarball" --strip-components=1
rm bf16rewrite-*.tar.gz
git clone -q "file://$project" "$work/clone"

for source in tarball clone; do
    prefix=$work/$source-prefix
    make -s -C "$work/$source" install PREFIX="$prefix" DESTDIR="$work/stage" >/dev/null
    mv "$work/stage$prefix" "$prefix"
    rm -rf "${work:?}/$source"

    export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
    example=$prefix/share/bf16rewrite
    "$prefix/bin/bf16rewrite" "$example/digits.xml" 2>/dev/null | grep -q 'of the multiply-adds'
    cc "$example/classify.c" $(pkg-config --cflags --libs bf16rewrite) -o "$work/shared"
    cc "$example/classify.c" $(pkg-config --cflags bf16rewrite) "$prefix/lib/libbf16rewrite.a" \
        $(pkg-config --static --libs bf16rewrite | sed 's/ -lbf16rewrite//; s/ -licu[a-z0-9]*\| -llzma\| -lz \| -lbz2\| -lcrypto/ /g') -o "$work/static"
    for program in shared static; do "$work/$program" "$example/digits.xml" | grep -q 'the digit is 1'; done
    "$prefix/bin/bf16rewrite" "$example/digits.xml" -o "$work/digits.onnx" >/dev/null
    cc "$example/ort_host.c" -I"$ONNXRUNTIME_INCLUDE" "$host" -Wl,-rpath,"$work" -o "$work/host"
    "$work/host" "$prefix/lib/libbf16rewrite_provider.so" "$work/digits.onnx" | grep -q 'the digit is 1'
    if nm -g --defined-only "$prefix/lib/libbf16rewrite.a" | grep ' [A-Z] ' | grep -v ' bf16r_'; then
        echo "the library exports the internal names above" >&2
        exit 1
    fi

    make -s uninstall PREFIX="$prefix"
    [ -z "$(find "$prefix" ! -type d)" ]
    echo "installed from the $source, ran and uninstalled"
done
