#!/usr/bin/env bash
# Puts the servers that the stores are tested against into a cache folder, and starts none. It takes some of these
# names, and with none installs all:
#   debian      OpenSSH, ProFTPD and vsftpd. They are only unpacked, since installing them would start them as services.
#   pgbouncer   Debian's, unpacked likewise
#   azurite     Microsoft's emulator of Azure Storage, with npm
#   seaweedfs   an S3 server, from conda-forge, with micromamba

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

servers=${XDG_CACHE_HOME:-$HOME/.cache}/pg_etl/servers

need() {
    command -v "$1" >/dev/null && return
    echo "The tests of the stores need $1, to install $2. Put it on the PATH, and run again." >&2
    exit 1
}

unpack() {
    need apt-get "$*"
    as_root apt-get update -qq
    apt-get download -qq -o APT::Sandbox::User=root "$@"
    for package in *.deb; do dpkg-deb -x "$package" .; done
}

azurite() {
    need npm Azurite
    npm install --prefix . --ignore-scripts --no-audit --no-fund --loglevel=error azurite@3.35.0
}

seaweedfs() {
    need micromamba "SeaweedFS from conda-forge"
    micromamba create -q -y -p "$PWD/env" --override-channels -c conda-forge seaweedfs=4.18
}

"$project/scripts/packages.sh" stores
(($#)) || set -- debian pgbouncer azurite seaweedfs
for name; do
    [[ -e $servers/$name/installed ]] && continue
    echo "About to put $name into $servers"
    mkdir -p "$servers/$name"
    cd "$servers/$name"
    case $name in
    debian) unpack openssh-server proftpd-core proftpd-mod-crypto vsftpd ;;
    pgbouncer) unpack pgbouncer ;;
    azurite) azurite ;;
    seaweedfs) seaweedfs ;;
    *) exit 2 ;;
    esac
    touch installed
done
