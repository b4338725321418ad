#!/usr/bin/env bash
# Installs the built extension for PG_CONFIG's server, and etl-loader in $1/bin. No cluster is restarted or changed.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT
stage_extension "$staged"
stage_loader "$staged$(realpath -m "$1")"

find "$staged" -type f -printf '/%P\n' | sort | while read -r file; do
    destination=${DESTDIR:-}$file
    echo "Installing $destination"
    mode=644
    if [[ -x $staged$file ]]; then mode=755; fi
    copy=(install -D -m "$mode" "$staged$file" "$destination")
    "${copy[@]}" 2>/dev/null || as_root "${copy[@]}"
done
echo "Now run CREATE EXTENSION pg_etl; in your database."
