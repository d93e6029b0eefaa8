#!/usr/bin/env bash
# A project that fetches verbena gets the library, and nothing else changes for it.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# A repository of the tree as it stands, so that uncommitted changes are tested too.
git init --quiet --bare --initial-branch=main verbena.git
snapshot=(git -C "$source_dir" --git-dir="$scratch/verbena.git" --work-tree=.)
"${snapshot[@]}" add --all
"${snapshot[@]}" -c user.name=test -c user.email= -c commit.gpgsign=false commit --quiet --message=Snapshot

cp -r "$source_dir/tests/project/parent" parent
cp "$source_dir/examples/$example.cpp" parent/main.cpp
cmake -S parent -B build -DREPOSITORY="file://$scratch/verbena.git" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON

if grep -oE '^[A-Za-z0-9_]+_DIR:PATH' build/CMakeCache.txt | grep -iE 'gtest|cli11|json|asio|benchmark|rapidcheck'; then
  fail "verbena looked for these, which the library does not need"
fi
if jq -r '.[].file' build/compile_commands.json | grep -vE '/parent/main\.cpp$|/verbena-(src|build)/src/'; then
  fail "verbena builds these, which are not the library"
fi
command=$(jq -r '.[] | select(.file | endswith("/parent/main.cpp")) | .command' build/compile_commands.json)
if grep -E ' -[WOfgD]|verbena-src/src' <<<"${command:?}"; then
  fail "verbena changed the parent's flags"
fi

cmake --build build
expect_library_from build build/main
run_example build/main

cmake --install build --prefix "$scratch/installed"
[[ ! -e installed ]] || fail "verbena added itself to the parent's installation"
