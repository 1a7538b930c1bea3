#!/bin/sh
# Builds the libraries that a wheel links, from source and with only the parts that we call, into a prefix.
# CC and CXX name the compilers. What is built already is kept.
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
prefix=$(realpath "$1")
sources=$prefix/src
export CFLAGS='-O2 -DNDEBUG -fPIC -ffunction-sections -fdata-sections -w'
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CXXFLAGS="$CFLAGS" CMAKE_BUILD_PARALLEL_LEVEL MAKEFLAGS=

with_cmake() {
    source=$1
    shift
    cmake -S "$sources/$source" -B "$sources/$library.build" --no-warn-unused-cli -Wno-dev -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_C_FLAGS_RELEASE= -DCMAKE_CXX_FLAGS_RELEASE= -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib \
        -DBUILD_SHARED_LIBS=OFF "$@"
    cmake --build "$sources/$library.build" --target install
}

# Each is one file and one header.
by_hand() {
    mkdir -p "$prefix/lib" "$prefix/include/$(dirname "$2")"
    # shellcheck disable=SC2086
    "$CC" $CFLAGS -c "$sources/$1/$2.c" -o "$sources/$library.o"
    ar rcs "$prefix/lib/$library.a" "$sources/$library.o"
    cp "$sources/$1/$2.h" "$prefix/include/$2.h"
}

off() {
    start=$1
    shift
    for option; do echo "-D$start$option=OFF"; done
}

# shellcheck disable=SC2046
build() {
    case $library in
    libz) (cd "$sources/zlib" && ./configure --static --prefix="$prefix" && make install) ;;
    libxxhash) by_hand xxhash xxhash ;;
    libprotobuf-c) by_hand protobuf-c protobuf-c/protobuf-c ;;
    libjansson) with_cmake jansson -DJANSSON_WITHOUT_TESTS=ON $(off JANSSON_ BUILD_DOCS EXAMPLES) ;;
    libxml2)
        with_cmake libxml2 $(off LIBXML2_WITH_ C14N CATALOG DEBUG DOCB FTP HTML HTTP ICU LZMA MODULES PROGRAMS PYTHON \
            SCHEMAS SCHEMATRON TESTS XINCLUDE XPATH XPTR ZLIB)
        ;;
    libzip)
        with_cmake libzip -DZLIB_ROOT="$prefix" $(off BUILD_ DOC EXAMPLES OSSFUZZ REGRESS TOOLS) \
            $(off ENABLE_ BZIP2 GNUTLS LZMA MBEDTLS OPENSSL ZSTD)
        ;;
    libdnnl)
        # Debian's copy asks for a logger that only an experimental option uses.
        sed -i '/find_package(spdlog/d; s/spdlog::spdlog[a-z_]*//' "$sources/onednn/src/CMakeLists.txt"
        with_cmake onednn -DDNNL_LIBRARY_TYPE=STATIC -DDNNL_CPU_RUNTIME=OMP -DDNNL_ARCH_OPT_FLAGS= \
            '-DDNNL_ENABLE_PRIMITIVE=CONVOLUTION;ELTWISE;MATMUL;REORDER' -DONEDNN_BUILD_GRAPH=OFF \
            $(off DNNL_ BUILD_DOC BUILD_EXAMPLES BUILD_TESTS ENABLE_ITT_TASKS ENABLE_JIT_PROFILING)
        ;;
    esac
}

# Each library, with its source package and the files of its licence.
while read -r library package licences; do
    [ ! -d "$prefix/licenses/$library" ] || continue
    echo "Building $library" >&2
    [ -d "$sources/$package" ] || "$scripts/fetch_packages.sh" source "$sources" "$package" </dev/null
    build >"$sources/$library.log" </dev/null
    # shellcheck disable=SC2086
    (cd "$sources/$package" && install -m 644 -D -t "$prefix/licenses/$library" $licences)
done <<EOF
libz zlib LICENSE
libxxhash xxhash LICENSE
libprotobuf-c protobuf-c LICENSE
libjansson jansson LICENSE
libxml2 libxml2 Copyright
libzip libzip LICENSE
libdnnl onednn LICENSE THIRD-PARTY-PROGRAMS
EOF
