#!/usr/bin/env bash
# Counts the instructions that editing and executing a prepared send adds to the same in C, on an optimised build.
#
#   post-cost.sh ADDRESS BUDGET
set -euo pipefail

posts=500
counts=$(mktemp -d)
trap 'rm -rf "$counts"' EXIT
valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no --callgrind-out-file="$counts/out" \
  verbena_post_cost "$1" "$posts"

# Prints the instructions for each post in the dump numbered $1.
per_post() {
  awk -v posts="$posts" '$1 == "totals:" {print int($2 / posts)}' "$counts/out.$1"
}

ours=$(per_post 1)
theirs=$(per_post 2)
echo "instructions for each post: verbena $ours, C $theirs, added $((ours - theirs)), budget $2"
((theirs > 0 && ours - theirs <= $2))
