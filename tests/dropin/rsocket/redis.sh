#!/usr/bin/env bash
# Redis and its benchmark, unchanged, over rdma-core's librspreload and `verbena run`, in a network of their own.
# Then again under `--check`, which must find nothing.
set -euo pipefail

skip() {
  echo "SKIPPED: $*"
  exit 77
}

if [[ -z ${REDIS_PREFIX:-} ]]; then
  # With a PID namespace's first process, all that it started ends too.
  isolated=(unshare --map-root-user --net --pid --fork --kill-child --mount-proc)
  command -v micromamba >/dev/null || skip "it needs micromamba, to fetch Redis"
  "${isolated[@]}" true || skip "it needs a network namespace"
  prefix=$("$(dirname "$0")/../../../scripts/fetch-redis")
  REDIS_PREFIX=$prefix exec "${isolated[@]}" "$0" "$@"
fi

# shellcheck source=../../project/common.sh
source "$(dirname "$0")/../../project/common.sh"
ip link set lo up

carried() {
  timeout 120 env LD_PRELOAD="$REDIS_PREFIX/lib/rsocket/librspreload.so" "$build_dir/bin/verbena" run \
    "${options[@]}" -- "$REDIS_PREFIX/bin/$1" "${@:2}"
}

# expect ANSWER COMMAND...
expect() {
  local answer
  answer=$(carried redis-cli "${@:2}")
  [[ $answer == "$1" ]] || fail "${*:2} gave '$answer', and not '$1'"
}

# await TEXT: until the server's log has it.
await() {
  timeout 60 grep -q "$1" < <(tail -n +1 -f log) || fail "the log does not say '$1': $(cat log)"
}

# exercise REQUESTS [OPTION...]: the options are for `verbena run`.
exercise() {
  local requests=$1 options=("${@:2}") server total load
  : >log
  carried redis-server --bind 127.0.0.1 --save '' --logfile log &
  server=$!
  await 'Ready to accept connections'

  expect PONG ping
  [[ -z $(ss -Htl) ]] || fail "Redis listens on TCP"

  # Each request counts once, whether it comes alone, from many clients, in a pipeline or from several threads.
  total=0
  for load in '-c 1' '-c 50' '-c 10 -P 20' '-c 8 --threads 2'; do
    # shellcheck disable=SC2086  # It is several words.
    carried redis-benchmark -q -n "$requests" $load incr counter >/dev/null
    total=$((total + requests))
    expect "$total" get counter
  done
  carried redis-benchmark -q -n $((requests / 8)) -c 5 -d 100000 -t set,get >/dev/null
  expect 100000 strlen key:__rand_int__

  # A value that outgrows every buffer comes back as it went in.
  head -c 3000000 /dev/urandom | base64 -w 0 >value
  expect OK -x set large <value
  cmp <(cat value && echo) <(carried redis-cli get large)

  # The child that saves must leave its parent's sockets alone.
  expect 'Background saving started' bgsave
  await 'Background saving terminated with success'
  expect "$total" get counter

  carried redis-cli shutdown nosave
  wait "$server"
  rm dump.rdb
}

exercise 4000
echo 'locked-memory:*' >known  # That note depends on the machine.
exercise 800 --check=all --suppressions known
