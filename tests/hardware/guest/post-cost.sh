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

# Prints the instructions in the dump numbered $1.
total() {
  awk '$1 == "totals:" {print $2}' "$counts/out.$1"
}

ours=$(total 1)
theirs=$(total 2)
added=$(((ours - theirs + posts / 2) / posts))
echo "instructions in $posts posts: verbena $ours, C $theirs; added to each $added, budget $2"
((theirs > 0 && added > 0 && added <= $2))
