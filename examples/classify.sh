#!/usr/bin/env bash
# Prints the likeliest team for a support message, with every team's probability. Needs jq.
# Usage: classify.sh MODEL "I was charged twice."
set -euo pipefail

tenon run "$1" --prompt "$2" --system 'Which team should answer this message?' \
  --choice billing --choice shipping --choice technical --json | jq .choice
