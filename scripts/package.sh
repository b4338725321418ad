#!/usr/bin/env bash
# Puts into the folder $1 a .deb of the built extension for PG_CONFIG's server, a .deb of etl-loader, and a tarball of both.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

umask 022
mkdir -p "$1"
into=$(realpath "$1")
major=$("$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
extension=postgresql-$major-pg-etl
architecture=$(dpkg --print-architecture)

staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
stage_extension "$staged/$extension"
stage_loader "$staged/etl-loader/usr"
stage_loader "$staged/tarball/usr/local"
cd "$staged"
find . -type f -executable -exec strip --strip-debug {} +

# Usage: build_deb NAME DESCRIPTION [DEPENDENCY]
build_deb() {
    local libraries
    install -D -m 644 "$project/LICENSE" "$1/usr/share/doc/$1/copyright"
    # dpkg-shlibdeps wants a source package around it.
    install -D /dev/null debian/control
    libraries=$(find "$1" -type f -executable -exec dpkg-shlibdeps --warnings=0 -O {} +)
    install -D -m 644 /dev/stdin "$1/DEBIAN/control" <<CONTROL
Package: $1
Version: $version
Architecture: $architecture
Maintainer: The pg_etl project
Section: database
Priority: optional
Depends: ${libraries#shlibs:Depends=}, ca-certificates${3:+, $3}
Description: $2
CONTROL
    dpkg-deb -Zzstd -z6 --root-owner-group --build "$1" "$into/${1}_${version}_$architecture.deb"
}

cp -R "$extension/." tarball
install -D -m 644 "$project/LICENSE" tarball/usr/local/share/doc/pg_etl/LICENSE
tarball=$into/pg_etl-$version-pg$major-$architecture.tar.gz
# With no folders in it, unpacking leaves the owners and modes of those that exist.
find tarball -type f -printf '%P\n' | sort | tar -czf "$tarball" --owner 0 --group 0 -C tarball -T -
echo "Built $tarball"

build_deb "$extension" "keeps PostgreSQL tables up to date from files, databases and apps" "postgresql-$major"
build_deb etl-loader "moves files to a PostgreSQL server that runs pg_etl"
