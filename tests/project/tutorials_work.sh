#!/usr/bin/env bash
# Runs the sh blocks of each tutorial in order, and looks in their output for every line of its text blocks.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

blocks_of() { awk -v kind="$1" '/^```/ {inside = !inside && $0 == "```" kind; next} inside' "$2"; }

# follow PAGE EXAMPLE...: in a folder that has only those examples.
follow() {
  local page=$source_dir/docs/$1 example line
  mkdir "$scratch/$1" && cd "$scratch/$1"
  for example in "${@:2}"; do cp "$source_dir/examples/$example" .; done
  blocks_of sh "$page" >steps
  timeout 300 bash -e steps >output 2>&1 || fail "a step of $1 failed: $(<output)"
  blocks_of text "$page" | grep -vx '\.\.\.' >expected
  while IFS= read -r line; do
    grep -qxF -- "$line" output || fail "$1 shows '$line', but the output is: $(<output)"
  done <expected
}

cmake --install "$build_dir" --prefix "$scratch/installed" >/dev/null
PATH=$scratch/installed/bin:$PATH
PKG_CONFIG_PATH=$(find "$scratch/installed" -name pkgconfig)
export PKG_CONFIG_PATH

follow test-in-ci.md reused_buffer.cpp
