# shellcheck shell=bash
# What the scripts share: where things are, and how the extension's files get to a server.

set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
: "${PG_CONFIG:=pg_config}" "${ETL_BUILD:=$project/target/debug}"
version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$project/pg_etl.control")

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# The files of sql/, joined in name order.
install_script() (
    LC_ALL=C
    printf '%s\n' '\echo Use "CREATE EXTENSION pg_etl" to load this file. \quit'
    awk 1 "$project"/sql/[0-9]*.sql
)

# Lays the built extension out under the folder $1, at the paths that pg_config names.
stage_extension() {
    local lib share
    lib=$1$("$PG_CONFIG" --pkglibdir)
    share=$1$("$PG_CONFIG" --sharedir)/extension
    mkdir -p "$lib" "$share"
    rm -f "$lib/pg_etl.so" "$share"/pg_etl{.control,--*.sql}
    cp "$ETL_BUILD/libpg_etl.so" "$lib/pg_etl.so"
    cp "$project/pg_etl.control" "$share/"
    find "$project/sql/upgrade" -name '*.sql' -exec cp {} "$share/" ';'
    install_script >"$share/pg_etl--$version.sql"
}

# Lays the built loader out under the prefix $1, with its manual pages and shell completions.
stage_loader() {
    install -D "$ETL_BUILD/etl-loader" "$1/bin/etl-loader"
    "$ETL_BUILD/etl-loader" write-docs "$1/share"
}
