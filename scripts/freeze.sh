#!/usr/bin/env bash
# Keeps the install script of the version that is being released, for the test of later upgrades.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

set -o noclobber
install_script >"$project/sql/upgrade/pg_etl--$version.sql"
