#!/bin/sh
# Installs what is missing for one group (the last line lists them), saying what it installs.
# With INSTALL_DEPS=0 it only names the command that would. With INSTALL_DEPS=private, as under pip, it changes nothing
# outside .deps.
set -eu
cd "$(dirname "$0")/.."
deps=$PWD/.deps

stop() {
    echo "$1" >&2
    exit 1
}

# Runs an installing command, or stops with it if installing is off.
install() {
    what=$1
    shift
    [ "${INSTALL_DEPS:-1}" != 0 ] || stop "$what is missing and INSTALL_DEPS=0. Run: $*"
    echo "Installing $what: $*" >&2
    "$@" >&2
}

is_private() {
    [ "${INSTALL_DEPS:-1}" = private ]
}

missing_among() {
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || printf ' %s' "$package"
    done
}

apt_install() {
    missing=$(missing_among "$@")
    [ -n "$missing" ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Not Debian or Ubuntu: assuming that the equivalents of$missing are installed." >&2
        return 0
    fi
    ! is_private || stop "Some system packages are missing. Run: sudo apt-get install$missing"
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    [ "${INSTALL_DEPS:-1}" = 0 ] || $sudo apt-get update -qq >&2 || true
    # shellcheck disable=SC2086
    install "system packages" $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
}

# Unpacks the missing ones among the libraries, and prints how the Makefile is to find them.
unpack_libraries() {
    root=$deps/system
    # shellcheck disable=SC2086
    install "libraries, for this build alone" scripts/fetch_packages.sh missing "$root" $libraries
    machine=$(cc -print-multiarch)
    cat <<EOF
UNPACKED := $root/usr/lib/$machine
PACKAGE_CFLAGS := $(printf -- '-I%s ' "$root/usr/include" "$root/usr/include/$machine" "$root/usr/include/libxml2" /usr/include/libxml2)
PACKAGE_LIBS := -L\$(UNPACKED) -Wl,-rpath-link,\$(UNPACKED),--disable-new-dtags -lxml2 -lxxhash -lprotobuf-c -lzip -ljansson
PROTOC := PATH="$root/usr/bin:\$\$PATH" LD_LIBRARY_PATH=\$(UNPACKED) protoc-c
EOF
}

# Whether the oneDNN under this prefix is 3.x and threads by OpenMP, as our own kernels do.
onednn_fits() {
    grep -qs 'define DNNL_VERSION_MAJOR *3' "$1/include/oneapi/dnnl/dnnl_version.h" &&
        grep -qs 'define DNNL_CPU_THREADING_RUNTIME *DNNL_RUNTIME_OMP' "$1/include/oneapi/dnnl/dnnl_config.h"
}

from_conda() {
    what=$1
    prefix=$2
    shift 2
    for conda in micromamba mamba conda; do
        command -v $conda >/dev/null || continue
        install "$what" $conda create -y -q -p "$prefix" --override-channels -c conda-forge "$@" && return
    done
    if [ -z "${RATTLER_PYTHON:-}" ]; then
        apt_install python3-venv
        install "a Python environment" python3 -m venv "$deps/rattler"
        install "a client for conda-forge" "$deps/rattler/bin/pip" install -q py-rattler
    fi
    install "$what" "${RATTLER_PYTHON:-$deps/rattler/bin/python}" scripts/fetch_conda.py "$prefix" "$@"
}

onednn_from_pypi() {
    apt_install python3-venv
    install "a Python environment" python3 -m venv "$deps/pypi" &&
        install oneDNN "$deps/pypi/bin/pip" install -q onednn-devel-cpu-gomp
}

# Prints the prefix of a oneDNN that fits, fetching one if need be.
onednn_prefix() {
    for prefix in ${ONEDNN_PREFIX:-/usr/local /usr "$deps/conda" "$deps/pypi"}; do
        onednn_fits "$prefix" && echo "$prefix" && return
    done
    [ -z "${ONEDNN_PREFIX:-}" ] || stop "$ONEDNN_PREFIX holds no oneDNN 3.x built for OpenMP."
    if ! is_private && apt-cache policy libdnnl-dev 2>/dev/null | grep -q 'Candidate: 3\.'; then
        apt_install libdnnl-dev
        onednn_fits /usr && echo /usr && return
    fi
    from_conda oneDNN "$deps/conda" 'onednn 3.* omp*' && onednn_fits "$deps/conda" && echo "$deps/conda" && return
    onednn_from_pypi && onednn_fits "$deps/pypi" && echo "$deps/pypi" && return
    stop "oneDNN 3.x was not found. Build it for OpenMP, then run: make ONEDNN_PREFIX=/its/prefix"
}

case $1 in
build)
    libraries="libxml2-dev libxxhash-dev libprotobuf-c-dev protobuf-c-compiler libzip-dev libjansson-dev"
    apt_install gcc libc6-dev
    # shellcheck disable=SC2086
    if is_private && command -v apt-get >/dev/null && [ -n "$(missing_among pkg-config $libraries)" ]; then
        unpack_libraries
    else
        apt_install pkg-config $libraries
    fi
    prefix=$(onednn_prefix)
    echo "ONEDNN_PREFIX := $prefix"
    ;;
test) apt_install check libonnx-testdata libsimde-dev locales ;;
judges)
    apt_install python3-venv
    if [ ! -x "$deps/judges/bin/check-model" ]; then
        install "a Python environment" python3 -m venv "$deps/judges"
        # shellcheck disable=SC2046
        install "ONNX and ONNX Runtime" "$deps/judges/bin/pip" install -q $(grep -E '^onnx(runtime)?==' bench/requirements.txt)
    fi
    ;;
provider)
    [ -f "$ONNXRUNTIME_INCLUDE/onnxruntime_c_api.h" ] ||
        from_conda "ONNX Runtime's headers" "$deps/onnxruntime" --no-deps 'onnxruntime-cpp 1.24.2.* *cpu' ||
        stop "ONNX Runtime's headers could not be fetched from conda-forge. Set ONNXRUNTIME_INCLUDE to the folder with onnxruntime_c_api.h of 1.24."
    ;;
wheel)
    apt_install python3-venv
    if [ ! -x "$deps/wheel/bin/auditwheel" ]; then
        install "a Python environment" python3 -m venv "$deps/wheel"
        install auditwheel "$deps/wheel/bin/pip" install -q auditwheel patchelf
    fi
    ;;
toolchain)
    # Its C library is glibc 2.28, the oldest that a wheel is to run with.
    apt_install cmake dpkg-dev
    platform=$(uname -m | sed 's/x86_//')
    [ -d "$deps/toolchain/bin" ] ||
        from_conda "a compiler" "$deps/toolchain" "gxx_impl_linux-$platform 14.*" "sysroot_linux-$platform 2.28.*"
    ;;
arm)
    apt_install gcc-aarch64-linux-gnu qemu-user llvm-19
    [ -e "$deps/arm/lib" ] || install "libraries for Arm" scripts/fetch_packages.sh arm64 "$deps/arm" libc6-dev libdnnl-dev \
        libxml2-dev libxxhash-dev libprotobuf-c-dev libzip-dev libjansson-dev check
    # oneDNN complains if it cannot read which core it runs on. qemu looks here first.
    mkdir -p "$deps/arm/sys/devices/system/cpu/cpu0/regs/identification"
    echo 0x00000000414fd0c1 >"$deps/arm/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"
    ;;
coverage)
    apt_install python3-venv
    if [ ! -x "$deps/coverage/bin/gcovr" ]; then
        install "a Python environment" python3 -m venv "$deps/coverage"
        install gcovr "$deps/coverage/bin/pip" install -q gcovr
    fi
    ;;
compilers) apt_install gcc-11 clang libomp-dev ;;
sanitize) apt_install clang libclang-rt-dev libomp-dev ;;
lint)
    apt_install check libsimde-dev clang-format clang-tidy libomp-dev python3-venv
    if [ ! -x "$deps/lint/bin/mypy" ]; then
        install "a Python environment" python3 -m venv "$deps/lint"
        install "ruff and mypy" "$deps/lint/bin/pip" install -q 'ruff==0.14.*' 'mypy==1.18.*'
    fi
    ;;
peers)
    apt_install python3-venv time g++ cmake
    [ -d "$deps/venv" ] || install "a Python environment" python3 -m venv "$deps/venv"
    # llama.cpp is compiled for this CPU, as its users do; a ready-made build would be a weaker peer.
    install "the peers and exporters" env CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' "$deps/venv/bin/pip" install -q \
        --no-cache-dir --no-binary llama-cpp-python -r bench/requirements.txt
    ;;
*) stop "usage: $0 build|test|provider|wheel|toolchain|arm|judges|coverage|compilers|lint|sanitize|peers" ;;
esac
