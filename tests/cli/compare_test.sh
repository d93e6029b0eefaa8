#!/usr/bin/env bash
# compare_test.sh BUILD_DIRECTORY: checks that every floor runs, and that scripts/compare does its sums right.
set -euo pipefail

build=$1
compare=$(dirname "$0")/../../scripts/compare
cpu=$(awk '/^Cpus_allowed_list/ {print $2 + 0}' /proc/self/status)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

expect() {
  grep -qF -- "$1" <<<"$2" || { echo "expected '$1' in: $2" >&2 && exit 1; }
}

for floor in cache-line bare-ring memcpy rewritten-copy busy-polled-tcp blocking-tcp blocking-unix; do
  "$build/bin/verbena_floor" "$floor" 8 0.001 "$cpu" "$cpu" | jq --exit-status '.messages_per_second > 0'
done
if "$build/bin/verbena" info --json | jq --exit-status .cross_memory.usable; then
  for floor in kernel-write kernel-read; do
    "$build/bin/verbena_floor" "$floor" 8 0.001 "$cpu" "$cpu" | jq --exit-status '.messages_per_second > 0'
  done
fi
expect '10 connections, each: open' "$("$build/bin/verbena_connections" shm 10 "$cpu" "$cpu")"

for interface in kernel selector epoll asio-socket active-channel group asio-channel; do
  for load in echo paced quiet connects; do
    "$build/bin/verbena_servers" "$load" "$interface" tcp 2 5000 0.02 "$cpu" "$cpu" |
      jq --exit-status '.messages_per_second > 0'
  done
done
expect 'k/s | kernel unix |' \
  "$("$compare" --build "$build" --cpus "$cpu,$cpu" --rounds 1 --seconds 0.02 unix-epoll-1x64)"

if [[ -x $build/bin/verbena_grpc ]]; then
  for row in shm-rpc-grpc-1 tcp-rpc-grpc-32; do
    expect '| gRPC on a Unix socket |' "$("$compare" --build "$build" --cpus "$cpu,$cpu" --rounds 1 --seconds 0.02 "$row")"
  done
else
  echo 'The rows of gRPC are left out, since libgrpc++-dev is not installed.'
fi

table=$("$compare" --build "$build" --cpus "$cpu,$cpu" --rounds 1 --seconds 0.01 shm-one-core)
expect 'us | blocking-unix floor |' "$table"

# Programs whose rates are known: the floor's is 1e6, and verbena's are the lines of a file, --verify's first.
mkdir "$scratch/bin"
cat >"$scratch/bin/verbena_floor" <<'END'
#!/bin/sh
echo '{"messages_per_second":1e6}'
END
cat >"$scratch/bin/verbena" <<'END'
#!/bin/sh
[ "$1" = --version ] && exit
[ -s "$0.rates" ] || { echo 'verbena: it broke' >&2 && exit 1; }
echo "{\"messages_per_second\":$(head -n 1 "$0.rates")}" && sed -i 1d "$0.rates"
END
chmod +x "$scratch"/bin/*

with_rates() {
  printf '%s\n' "${@:2}" >"$scratch/bin/verbena.rates"
  "$compare" --build "$scratch" --cpus "$cpu,$cpu" --rounds 5 "$1" 2>&1 || echo "status $?"
}

expect '| 2 us | cache-line floor | 1 us | **2** | 1 to 4 | - | - | 5 | <= 1.3 | unclear |' \
  "$(with_rates shm-send-lat-floor 1 5e5 1e5 1e6 2e6 2.5e5)"
expect '| <= 1.3 | MISSED |' "$(with_rates shm-send-lat-floor 1 5e5 5e5 5e5 5e5 2e6)"
expect '| memcpy floor | 1.05e+03 GB/s | **0.96** | 0.96 to 1 | - | - | 5 | >= 0.95 | met |' \
  "$(with_rates shm-write-1m 1 9.6e5 1e5 1e6 2e6 9.6e5)"
broken=$(with_rates shm-write-1m 1 1e6)
expect 'NOT MEASURED' "$broken"
expect 'compare: shm-write-1m: verbena: it broke' "$broken"
expect 'status 1' "$broken"
expect "no row is called 'nonsense'" "$(with_rates nonsense 1)"

# The floor's 1e6 is a distance of 1,000 ns. Two CPUs are named, but these programs pin nothing.
at_distance() {
  printf '%s\n' 1 5e5 >"$scratch/bin/verbena.rates"
  "$compare" --build "$scratch" --cpus 0,1 --rounds 1 --distance "$@" shm-send-lat-floor 2>&1 || echo "status $?"
}
expect '| **2** | 2 to 2 | - | 2 |' "$(at_distance 900,1100)"
expect '| **2** | 2 to 2 | 2 | - |' "$(at_distance 900,1100 --near 1100)"
expect 'did not stay at a distance of 0 to 900 ns' "$(at_distance 0,900)"
