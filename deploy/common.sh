# What install.sh and install-hub.sh share.
# shellcheck shell=bash

umask 022
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
    echo "$*" >&2
    exit 1
}

begin() {
    command -v apt-get >/dev/null || die "This needs Debian or Raspberry Pi OS."
    check_platform "$(dpkg --print-architecture)" "$(uname -m)" "$(getconf GNU_LIBC_VERSION)"
    ((EUID == 0)) || die "Run this with sudo."
    exec 9>/run/arud-install.lock
    flock -n 9 || die "Another of arud's installers is running. Wait until it ends."
    apt-get update -qq
}

# check_platform ARCHITECTURE PROCESSOR "glibc VERSION": exits where LiteRT cannot be installed.
check_platform() {
    if [[ $2 == armv[56]* ]]; then
        die "arud cannot run on a Pi 1 or the first Pi Zero (ARMv6). Use a Zero 2 W, or a Pi 3 or later."
    elif [[ $1 != @(amd64|arm64) ]]; then
        die "arud needs a 64-bit system (arm64 or amd64), and this one is $1. Nothing has been changed." \
            "On a Pi, write Raspberry Pi OS Lite (64-bit) to a new card, and run this there."
    elif dpkg --compare-versions "${3#glibc }" lt 2.36; then
        die "This system is too old: it has $3, and arud needs 2.36. Install Bookworm or later."
    fi
}

install_packages() {
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade \
        -o Dpkg::Options::=--force-confold "$@" </dev/null >/dev/null
}

add_user() {
    id "$1" &>/dev/null || useradd --system --home-dir "/var/lib/$1" --shell /usr/sbin/nologin "$1"
}

# new_release FOLDER: sets $release. It is built beside the old one, which runs on meanwhile.
new_release() {
    mkdir -p "$1"
    release=$(mktemp -d "$1/release-XXXXXX")
    chmod 755 "$release"
}

# build_release EXTRAS
build_release() {
    echo "Building arud, which takes a few minutes."
    "$checkout/deploy/build-environment" "$release" "$1"
}

# point LINK TARGET
point() {
    sync -f "$2"
    ln -sfn "$2" "$1.new"
    mv -T "$1.new" "$1"
}

install_command() {
    install "$checkout/deploy/arud" /usr/local/bin/arud
}

# Leaves only the release that LINK points at.
remove_other_releases() {
    local each
    for each in "$(dirname "$release")"/release-*; do
        [[ $each -ef $1 ]] || rm -rf "$each"
    done
}
