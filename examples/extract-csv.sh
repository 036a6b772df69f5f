#!/usr/bin/env bash
# Adds name, age and city columns to a CSV export that has `id` and `note`. Needs Miller.
# Usage: extract-csv.sh MODEL people.csv > extracted.csv
set -euo pipefail

mlr --icsv --ojsonl --infer-none cat "$2" |
  tenon run "$1" --batch-jsonl - --template 'Note: {{ note }}' --keep id,note \
    --json-schema "@$(dirname "$0")/person.json" |
  mlr --ijsonl --ocsv filter '$status == "ok"' 'then' put '$* = mapsum($input, $value)'
