#!/usr/bin/env bash
# Each public header compiles as the only include of a program.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

mapfile -t headers < <(find "$source_dir/include" -name '*.hpp' -printf '%P\n')
((${#headers[@]} > 0)) || fail "found no headers"

for header in "${headers[@]}"; do
  echo "#include <$header>" >"${header//\//_}.cpp"
done
printf '%s\0' ./*.cpp | xargs -0 -n 1 -P "$(nproc)" "$CXX" "${strict_flags[@]}" -fsyntax-only
echo "${#headers[@]} headers compile alone"
