#!/usr/bin/env bash
# Runs the sh blocks of each tutorial in order, and looks in their output for every line of its text blocks. Each cpp
# block is first saved under the name in its first line.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

blocks_of() { awk -v kind="$1" '/^```/ {inside = !inside && $0 == "```" kind; next} inside' "$2"; }

unused_port() {
  local port=$((20000 + RANDOM % 10000))
  if [[ -z $(ss -Htan "sport = :$port" && ss -Hlx "src @verbena/*:$port") ]]; then echo "$port"; else unused_port; fi
}

# follow PAGE EXAMPLE...: in a folder that has only those examples.
follow() {
  local page=page.md example line
  mkdir "$scratch/$1" && cd "$scratch/$1"
  sed "s/:7471/:$(unused_port)/g" "$source_dir/docs/$1" >"$page"
  blocks_of cpp "$page" | awk '/^\/\/ [a-z_]+\.cpp$/ {file = $2} {print > file}'
  for example in "${@:2}"; do cp "$source_dir/examples/$example" .; done
  # shellcheck disable=SC2016  # A step that fails must leave no server behind.
  { echo 'trap '\''kill -KILL $(jobs -p) 2>/dev/null || true'\'' EXIT' && blocks_of sh "$page"; } >steps
  timeout 300 bash -e steps </dev/null >output 2>&1 || fail "a step of $1 failed: $(<output)"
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
follow write-a-service.md
