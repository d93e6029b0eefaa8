#!/usr/bin/env bash
# The verbena command on a kernel device: against stock rping both ways round, then copy and bench.
#
#   commands.sh IPV4_ADDRESS IPV6_ADDRESS [BENCH_TEST...]    with the tests that only this device can run
set -euo pipefail

export VERBENA_TRANSPORT=hardware
port=7200
# shellcheck source=servers.sh
source "$(dirname "$0")/servers.sh"

echo "info"
[[ $(verbena info --to "$1") == *'hardware  usable'* && $(verbena info) != *warning* ]]
[[ $(verbena info --to 127.0.0.1:1) == *'not usable: no RDMA device serves the address 127.0.0.1; use'* ]]
[[ $(ulimit -l 1024 && setpriv --bounding-set=-ipc_lock verbena info) == *'memlock limit is 1048576 bytes; raise'* ]]

ping_both_ways "$1" 64
ping_both_ways "$2" 64

echo "copy"
head -c 3000001 /dev/urandom >"$work/original"
serve verbena copy --listen "$1:$port" "$work/copy" >/dev/null
verbena copy --to "$1:$port" "$work/original" >/dev/null
finish
cmp "$work/original" "$work/copy"

# Emulated timings mean nothing, so only the verdict is kept.
for test in {send,write,read,stream,message}-{lat,bw} "${@:3}"; do
  echo "bench $test"
  sizes=(--size 8 --size 16K)
  [[ $test != atomic-lat ]] || sizes=()
  serve verbena bench "$test" --listen "$1:$port"
  verbena bench "$test" --connect "$1:$port" --verify --seconds 0.02 "${sizes[@]}" >/dev/null
  finish
done
