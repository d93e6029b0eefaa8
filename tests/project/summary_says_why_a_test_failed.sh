#!/usr/bin/env bash
# The end of scripts/test's output names each failed test with its first lines, and leaves the others out.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.21)
project(sample NONE)
enable_testing()
add_test(NAME fails COMMAND sh -c "echo '[ RUN      ] Sample'; echo 'a < b && c'; seq 100; exit 1")
add_test(NAME passes COMMAND echo all is well)
END
cat >CMakePresets.json <<'END'
{
  "version": 3,
  "configurePresets": [{"name": "sample", "binaryDir": "build"}],
  "testPresets": [{"name": "sample", "configurePreset": "sample"}]
}
END
cmake --preset sample >/dev/null

if bash -c 'source "$0"; ctest_stage sample sample &>/dev/null; summarise_stages' "$source_dir/scripts/stages.sh" >summary; then
  fail "the summary reports success"
fi
diff <(printf '\ntest-sample: fails failed\n    a < b && c\n' && seq -f '    %g' 29 && echo) <(head -n 33 summary) ||
  fail "the summary does not start with the failed test's first 30 lines"
grep -qx '1 passed, 1 failed, 0 skipped' summary || fail "the totals are wrong: $(tail -n 1 summary)"
