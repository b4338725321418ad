#!/usr/bin/env bash
# Usage: postgres.sh MAJOR FOLDER
#
# Puts that version of PostgreSQL from conda-forge into the folder, unless it is there. It starts no server.

set -euo pipefail

[[ -e $2/installed ]] && exit
if ! command -v micromamba >/dev/null; then
    echo "PG=$1 needs micromamba on the PATH, to install that server. For one that you have, set PG_CONFIG instead." >&2
    exit 1
fi
echo "About to put PostgreSQL $1 and its libraries from conda-forge into $2"
micromamba create -q -y -p "$2/env" --override-channels -c conda-forge "postgresql=$1"
# The headers of 18 were configured for a C library that still had this one.
echo '#include <locale.h>' >"$2/env/include/server/xlocale.h"
# Each throwaway cluster would copy what only the JIT compiler reads.
rm -rf "$2/env/lib/bitcode"
touch "$2/installed"
