#!/usr/bin/env bash
# Run by cluster.sh: creates the extension, then runs the command in RUN, or else waits to be stopped.

set -euo pipefail

psql -Xqc 'CREATE EXTENSION pg_etl'
if [[ ${RUN:-} ]]; then exec bash -c "$RUN"; fi

echo "The cluster is up until Ctrl-C or \`kill $$\`. Its log is $ETL_CLUSTER/server.log. To connect:"
echo "export PGHOST=$PGHOST PGPORT=$PGPORT PGUSER=$PGUSER PGDATABASE=$PGDATABASE"
exec tail --pid "$PPID" -f /dev/null
