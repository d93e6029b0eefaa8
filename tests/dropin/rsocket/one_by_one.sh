#!/usr/bin/env bash
# In the guest: each test of the r* calls in a process of its own. The threads of rdma-core 44's rsockets use
# what an earlier test has freed.
set -euo pipefail

status=0 passed=0
for name in $(verbena_rsocket_tests --gtest_list_tests | awk '/^[^ ]/ {suite = $1} /^ / {print suite $1}'); do
  output=$(timeout 20 verbena_rsocket_tests --gtest_filter="$name") || { echo "$name ended with status $?" && status=1; }
  # The summary of a skipped test would read as a run of no tests.
  sed '/^\[[-=]/d; /^\[  PASSED/d' <<<"$output"
  if [[ $output == *'[       OK ]'* ]]; then passed=$((passed + 1)); fi
done
echo "[  PASSED  ] $passed tests."
exit "$status"
