#!/usr/bin/env bash
# A smoke run for CI: loads no GPU driver, and fails unless the result is complete and valid.
# Usage: smoke.sh MODEL
set -euo pipefail

tenon run "$1" 'Ada, 36, lives in Turin.' --json-schema "@$(dirname "$0")/person.json" --no-gpu --json |
  jq -e 'select(.finish_reason == "constraint_complete" and .gpu_attempted == false) | .value'
