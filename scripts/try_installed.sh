#!/usr/bin/env bash
# Run the superstat of a virtual environment outside the clone, with an empty cache.
set -euo pipefail
bin=$(cd "$1/bin" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export SUPERSTAT_CACHE=$folder/cache
"$bin/python" -c "import superstat as ss; ss.example_delays().to_csv('delays.csv', index=False)"
"$bin/superstat" demo >/dev/null
"$bin/superstat" fit delays.csv --local exponential --xmin 1 --report fit.html --out fit.nc >/dev/null
