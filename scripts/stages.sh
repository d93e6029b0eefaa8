# shellcheck shell=bash
# Runs, times and counts the stages of scripts/test. A ctest stage counts its tests; any other counts as one.

results=$(mktemp -d)
declare -A running=()

stop_stages() {
  local group
  for group in "${running[@]}"; do
    kill -- "-$group" 2>/dev/null || true
  done
  rm -rf "$results"
}
trap stop_stages EXIT

# record NAME START PASSED FAILED SKIPPED
record() {
  echo "$1 $((SECONDS - $2)) $3 $4 $5" >>"$results/stages"
  echo "==== $1 $( (($4 == 0)) && echo passed || echo FAILED) after $((SECONDS - $2)) s"
}

# stage NAME COMMAND...: fails if the command does.
stage() {
  local name=$1 start=$SECONDS failed=0
  echo "==== $name"
  "${@:2}" || failed=1
  record "$name" "$start" $((1 - failed)) "$failed" 0
  return "$failed"
}

# skip_stage NAME REASON
skip_stage() {
  echo "$1 0 0 0 1" >>"$results/stages"
  echo "==== $1 is skipped: $2"
}

# start_stage NAME COMMAND...: runs in the background, in a process group of its own that stop_stages can end.
start_stage() {
  echo "==== $1 starts in the background"
  set -m
  stage "$@" </dev/null &>"$results/$1.log" &
  running[$1]=$!
  set +m
}

# finish_stage NAME: waits for it, if it was started, and shows its output.
finish_stage() {
  [[ -v running[$1] ]] || return 0
  local status=0
  wait "${running[$1]}" || status=$?
  unset "running[$1]"
  cat "$results/$1.log"
  if ((status != 0)); then tail -n 25 "$results/$1.log" >>"$results/failures"; fi
  # A stage that was killed has recorded nothing.
  if ((status > 1)); then record "$1" "$SECONDS" 0 1 0; fi
}

# describe_failures STAGE REPORT: each failed test's name, and its first lines, which usually hold the cause.
describe_failures() {
  awk -F '"' -v stage="$1" '
    /^\t<testcase / {left = / status="fail"/ ? 30 : 0; if (left) print stage ": " $2 " failed"}
    sub(/^\t\t<system-out>/, "") {in_output = 1}
    {is_last = sub(/<\/system-out>$/, "")}
    in_output && NF && !/^(Note: Google Test|\[[-= A-Z]+\])/ && left-- > 0 {print "    " $0}
    is_last {in_output = 0}' "$2" | sed 's/&lt;/</g; s/&gt;/>/g; s/&amp;/\&/g'
}

# ctest_stage NAME PRESET [CTEST_OPTION...]
ctest_stage() {
  local start=$SECONDS status=0 report=$results/$1.xml passed failed skipped
  echo "==== test-$1"
  touch "$report"
  ctest --preset "${@:2}" --output-junit "$report" || status=$?
  read -r passed failed skipped <<<"$(awk -F 'status="' '
    /^\t<testcase / {sub(/".*/, "", $2); count[$2]++}
    END {print count["run"] + 0, count["fail"] + 0, count["notrun"] + count["disabled"]}' "$report")"
  describe_failures "test-$1" "$report" >>"$results/failures"
  # The report has no failure for a test that could not start, or for finding no tests.
  if ((status != 0 && failed == 0)); then failed=1; fi
  record "test-$1" "$start" "$passed" "$failed" "$skipped"
}

# Fails if any stage did. It repeats what failed, since the end of a long log may be all that is kept.
summarise_stages() {
  echo
  if [[ -s $results/failures ]]; then cat "$results/failures" && echo; fi
  awk -v total="$SECONDS" '
    {printf "%-14s %5d s  %s\n", $1, $2, $4 ? "FAILED" : $3 ? "ok" : "skipped"; passed += $3; failed += $4; skipped += $5}
    END {
      printf "%-14s %5d s\n\n%d passed, %d failed, %d skipped\n", "in all", total, passed, failed, skipped
      exit failed > 0
    }' "$results/stages"
}
