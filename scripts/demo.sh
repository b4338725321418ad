#!/usr/bin/env bash
# Run by cluster.sh: shows pg_etl on a small sample, or on FILE keyed on KEY. On a terminal it ends in psql.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

say() { printf '\n-- %s\n' "$*"; }

show() {
    printf '%s\n' "$1"
    psql -Xq -v ON_ERROR_STOP=1 -P pager=off -P footer=off -c "$1"
}

counts="run_id, status, rows_read, inserted, updated, unchanged"

sample() {
    local file=$ETL_CLUSTER/leads.csv
    say "A file, $file:"
    tee "$file" <<'CSV'
id,Name,Country,Zip Code,Score,Signed Up
1,Alice Martin,FR,01210,72,2025-03-01
2,"Okafor, Bob",NA,10005,55,2025-03-04
3,Chen Wei,US,02134,,2025-03-09
CSV
    say "A pipeline. Its first run creates the table."
    show "SELECT etl.create_pipeline('leads', '$file', 'leads', key => '{id}');"
    show "SELECT $counts FROM etl.reload('leads');"
    say "Bob's score changes, and Dana is new:"
    sed -i -e 's/,55,/,90,/' -e '$a 4,Dana Levi,DE,04109,64,2025-03-12' "$file"
    cat "$file"
    say "Only those two rows are written. The run after that finds nothing new."
    show "SELECT $counts FROM etl.reload('leads');"
    show "SELECT $counts FROM etl.reload('leads');"
    show "SELECT $counts FROM etl.runs ORDER BY run_id;"
    show "SELECT * FROM leads ORDER BY id;"
}

# The loader reads with the user's own rights, which the server does not have.
users_file() {
    local load=("$ETL_BUILD/etl-loader" load --into demo ${KEY:+"--key=$KEY"} -- "${FILE/#\~\//$HOME/}")
    say "etl-loader creates the table \"demo\" from your file."
    "${load[@]}"
    if [[ ${KEY:-} ]]; then
        say "One row is deleted. Loading the file again writes only that row."
        show "DELETE FROM demo WHERE ctid = (SELECT ctid FROM demo LIMIT 1);"
        "${load[@]}"
    else
        say "With KEY=column, the demo also merges the file in a second time."
    fi
    echo
    show "SELECT $counts FROM etl.runs ORDER BY run_id;"
    show '\d demo'
    show "SELECT * FROM demo LIMIT 10;"
}

show "CREATE EXTENSION pg_etl;"
if [[ ${FILE:-} ]]; then
    users_file
elif [[ ${KEY:-} ]]; then
    echo "KEY names a column of FILE, so give both: make demo FILE=mine.csv KEY=id" >&2
    exit 2
else
    sample
fi

if [[ -t 0 && -t 1 ]]; then
    say 'Your turn. \q leaves, and removes the cluster.'
    exec psql -X
fi
