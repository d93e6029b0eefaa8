#!/usr/bin/env bash
# Doxygen fails on any warning, and warns of every public name that has no comment.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

cd "$source_dir"
printf '@INCLUDE = docs/Doxyfile\nOUTPUT_DIRECTORY = "%s"\n' "$scratch" | doxygen -
grep -q QueuePair "$scratch/reference/annotated.html" || fail "the reference does not list the classes"
