#!/usr/bin/env bash
# Each cpp block in the README and the docs compiles, and links with the library. Errors point into the page.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

find "$source_dir" "$source_dir/docs" "$source_dir/examples" -maxdepth 1 -name '*.md' -print0 | xargs -0 awk '
  /^ *```(cpp|c\+\+)/ {block = "block" ++count ".cpp"; printf "#line %d \"%s\"\n", FNR + 1, FILENAME > block; next}
  /^ *```/            {block = ""}
  block               {print > block}'

shopt -s nullglob
blocks=(block*.cpp)
((${#blocks[@]} > 0)) || fail "found no code in the docs"

printf '%s\0' "${blocks[@]}" | xargs -0 -n 1 -P "$(nproc)" "$CXX" "${strict_flags[@]}" -fPIC -c
# Linked as libraries, since not every block has a main().
for block in "${blocks[@]}"; do
  "$CXX" -shared -Wl,--no-undefined "${block%.cpp}.o" -L "$build_dir/lib" -lverbena -pthread -o block.so ||
    fail "the block at $(head -n 1 "$block") does not link"
done
echo "${#blocks[@]} blocks compile and link"
