#!/usr/bin/env bash
# Usage: cluster.sh [-c SETTING=VALUE]... COMMAND...
#
# Runs the command beside a throwaway cluster that has the current build. The server runs from a private copy of its
# own files, so nothing is installed. The command gets PGHOST, PGPORT, PGUSER, PGPASSWORD, PGDATABASE, the server's
# programs on its PATH, and ETL_CLUSTER: a folder that holds server.log and goes with the cluster.
# With ETL_UNPACK, the extension is not the build, but what that shell command unpacks into the private root.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

settings=()
while [[ $1 == -c ]]; do
    settings+=("${2%%=*} = '${2#*=}'")
    shift 2
done

umask 022
unset "${!PGA@}" "${!PGC@}" "${!PGD@}" "${!PGG@}" "${!PGH@}" "${!PGO@}" "${!PGP@}" "${!PGS@}" "${!PGT@}"
home=$(mktemp -d -t pg_etl.XXXXXX)
bin=$home/root$("$PG_CONFIG" --bindir)

# PostgreSQL will not run as root, and the user postgres could write to real clusters.
as_owner=(env -C "$home")
if ((EUID == 0)); then as_owner+=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups); fi

# The janitor waits for this script's end of a pipe to close, in a session of its own, so it outlives even a SIGKILL.
# shellcheck disable=SC2016
exec 9> >(exec setsid bash -c 'cat; "${@:2}"; rm -rf "$1"' janitor "$home" \
    "${as_owner[@]}" "$bin/pg_ctl" stop -D "$home/data" -m immediate &>/dev/null)
janitor=$!
trap 'exec 9>&-; wait "$janitor"' EXIT

# The server finds its libraries and extensions relative to its own program.
for folder in --bindir --pkglibdir --sharedir; do
    folder=$("$PG_CONFIG" "$folder")
    mkdir -p "$home/root$folder"
    cp -R "$folder/." "$home/root$folder"
done
if [[ ${ETL_UNPACK:-} ]]; then
    find "$home/root" -name 'pg_etl[.-]*' -delete
    env -C "$home/root" bash -ec "$ETL_UNPACK"
else
    stage_extension "$home/root"
fi

# conda's server has its prefix written into it, and looks only there. A path of the same length can take that place.
prefix=$(dirname "$("$PG_CONFIG" --bindir)")
if [[ -d $prefix/conda-meta ]]; then
    ln -s "root$prefix" "$home/c"
    printf -v padded '%-*s' "${#prefix}" "$home/c"
    if ((${#padded} > ${#prefix})); then
        echo "Set TMPDIR to a shorter path: $home/c cannot stand in for $prefix." >&2
        exit 1
    fi
    LC_ALL=C sed -i "s|$prefix|${padded// //}|g" "$bin"/{postgres,initdb,pg_ctl,pg_config}
fi

password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
echo "$password" >"$home/password"
if ((EUID == 0)); then chown nobody "$home"; fi

# Only the owner reaches the socket; TCP is open to every local user, so it takes a password.
"${as_owner[@]}" "$bin/initdb" -D "$home/data" -U postgres --pwfile "$home/password" --auth-local trust \
    --auth-host scram-sha-256 --encoding UTF8 --locale C.UTF-8 --no-sync >/dev/null
printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$home'" "timezone = 'UTC'" \
    "${settings[@]}" >>"$home/data/postgresql.conf"

# Binding is the only sure way to find a port free.
while
    port=$((20000 + RANDOM % 10000))
    rm -f "$home/server.log"
    ! "${as_owner[@]}" "$bin/pg_ctl" start -D "$home/data" -l "$home/server.log" -o "-p $port" &>/dev/null 9>&-
do
    if ! grep -q 'could not bind' "$home/server.log"; then
        cat "$home/server.log" >&2
        exit 1
    fi
done

PATH=$bin:$PATH ETL_CLUSTER=$home PGHOST=$home PGPORT=$port PGUSER=postgres PGPASSWORD=$password PGDATABASE=postgres \
    "$@" 9>&-
