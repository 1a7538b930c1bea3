#!/bin/sh
# Unpacks Debian packages into a folder. It installs nothing, and needs no root.
#
#   missing FOLDER PACKAGE...   those of this distribution that are not installed, with what they need
#   arm64 FOLDER PACKAGE...     Debian 13's for Arm, with what they need
#   source FOLDER PACKAGE...    Debian 13's sources, patched, each in a folder of its name
#
# The last two take the mirror of this system, which must be Debian, or DEBIAN_MIRROR.
set -eu
kind=$1
mkdir -p "$2"
folder=$(realpath "$2")
shift 2
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/archives/partial"

# shellcheck disable=SC2016
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | head -n 1)}
export APT_CONFIG="$state/apt.conf"
cat >"$APT_CONFIG" <<EOF
Dir::State::lists "$state/lists";
Dir::Cache "$state";
Debug::NoLocking "true";
APT::Sandbox::User "$(id -un)";
EOF

use_debian_13() {
    : "${mirror:?set DEBIAN_MIRROR to the address of a mirror of Debian}"
    echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
    : >"$state/status"
    cat >>"$APT_CONFIG" <<EOF
Dir::Etc::sourcelist "$state/sources.list";
Dir::Etc::sourceparts "/dev/null";
Dir::State::status "$state/status";
EOF
}

unpack() {
    apt-get -qq install --download-only -y --no-install-recommends "$@"
    find "$state/archives" -name '*.deb' -exec dpkg -x {} "$folder" ';'
}

case $kind in
missing)
    apt-get -qq update
    unpack --no-upgrade "$@"
    # A link for the linker may lead to a library that is installed.
    find "$folder" -name '*.so' -xtype l | while read -r link; do
        place=${link#"$folder"}
        ln -sf "$(dirname "$place")/$(basename "$(readlink "$link")")" "$link"
    done
    ;;
arm64)
    use_debian_13 deb
    echo 'APT::Architecture "arm64"; APT::Architectures { "arm64"; };' >>"$APT_CONFIG"
    apt-get -qq update
    unpack "$@"
    ln -sfn usr/lib "$folder/lib"
    ;;
source)
    use_debian_13 deb-src
    apt-get -qq update
    cd "$state"
    apt-get -qq source --download-only "$@"
    # apt has checked them against the signed index.
    for package; do
        rm -rf "${folder:?}/$package"
        dpkg-source -q --no-check --no-copy -x "$package"_*.dsc "$folder/$package"
    done
    ;;
esac
