#!/usr/bin/env bash
# Runs every example and checks its output. Needs git, jq, Miller, and a Python ($PYTHON, by default
# python3) with the packages in requirements.txt.
# Usage: run-all.sh PATH/TO/tenon MODEL_FILE
set -euo pipefail

PATH="$(dirname "$(realpath "$1")"):$PATH"
model=$(realpath -s "$2")
examples=$(realpath "$(dirname "$0")")
python=${PYTHON:-python3}
export PYTHONDONTWRITEBYTECODE=1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo '== smoke'
"$examples/smoke.sh" "$model"

echo '== extraction from CSV'
"$examples/extract-csv.sh" "$model" "$examples/people.csv" >"$scratch/extracted.csv"
cat "$scratch/extracted.csv"
mlr --icsv --ojson cat "$scratch/extracted.csv" |
  jq -e 'map(.id) == [1, 2, 3] and all(keys_unsorted == ["id", "note", "name", "age", "city"])'

echo '== classification'
"$examples/classify.sh" "$model" 'I was charged twice.' |
  jq -e 'select((.probs | add - 1 | fabs) < 1e-6 and .probs[.best] == (.probs | [.[]] | max))'

echo '== grammar'
tenon run "$model" 'Write SQL for the names of people over 40.' --grammar "@$examples/query.lark" |
  grep -E '^SELECT .+ FROM people.*;$'

echo '== git hook'
git init -q "$scratch/repository"
(
  cd "$scratch/repository"
  cp "$examples/prepare-commit-msg" .git/hooks/
  git config tenon.model "$model"
  echo 'Run make to build.' >README
  git add README
  GIT_EDITOR=true git -c core.hooksPath=.git/hooks -c commit.gpgSign=false \
    -c user.name=example -c user.email=example@example.invalid commit -q
  git log -1 --format=%s | grep -E '^(feat|fix|docs|test|chore): '
)

echo '== pydantic'
"$python" "$examples/pydantic_round_trip.py" "$model" 'Three boxes of pencils, and hurry.'

echo '== Ray'
"$python" "$examples/check_ray_job.py" "$model"
