#!/bin/sh
# Builds dist/*.whl for this machine's architecture and any Linux with glibc 2.28. It runs on Debian 12 or later.
#
# Our libraries are linked in, with libstdc++, and their names hidden, so that none meets its like from PyTorch or NumPy.
# OpenMP alone stays a file, which auditwheel adds.
set -eu
cd "$(dirname "$0")/.."
for group in wheel toolchain; do scripts/install_deps.sh $group; done
toolchain=$PWD/.deps/toolchain
static=$PWD/.deps/static
machine=$(uname -m)
export CC="$toolchain/bin/$machine-conda-linux-gnu-gcc" CXX="$toolchain/bin/$machine-conda-linux-gnu-g++"
export PATH="$PWD/.deps/wheel/bin:$PATH" MAKEFLAGS=

scripts/build_static_libraries.sh "$static"
for library in libgcc libgomp libstdc++; do
    install -m 644 -D -t "$static/licenses/$library" /usr/share/common-licenses/GPL-3 \
        "$toolchain/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION"
done

export BUILD=build/manylinux CFLAGS=-O2 ONEDNN_PREFIX="$static" LICENCES="$static/licenses"
export PACKAGE_CFLAGS="-I$static/include -I$static/include/libxml2"
export PACKAGE_LIBS="-L$static/lib -lxml2 -lxxhash -lprotobuf-c -lzip -lz -ljansson -l:libstdc++.a -ldl -lm"
export LDFLAGS="-pthread -Wl,--exclude-libs,ALL,--gc-sections"
rm -rf $BUILD/wheel dist/*.whl
INSTALL_DEPS=${INSTALL_DEPS:-1} pip wheel -q --no-deps -w $BUILD/wheel .
LD_LIBRARY_PATH=$toolchain/lib auditwheel repair --plat "manylinux_2_28_$machine" --only-plat -w dist $BUILD/wheel/*.whl
