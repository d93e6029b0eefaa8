#!/usr/bin/env bash
# The verbena command on a kernel device: against stock rping both ways round, then copy and bench.
#
#   commands.sh IPV4_ADDRESS IPV6_ADDRESS
set -euo pipefail

export VERBENA_TRANSPORT=hardware
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
port=7200
rounds=5

# Starts the server "$@" on $port, and returns once the kernel has it listening.
serve() {
  timeout 60 "$@" >"$work/server.log" 2>&1 &
  server=$!
  until rdma resource show cm_id | grep -q "LISTEN.*:$port "; do
    kill -0 "$server"
    sleep 0.1
  done
}

finish() {
  local status=0
  wait "$server" || status=$?
  server=
  ((status == 0)) || { cat "$work/server.log"; return 1; }
  port=$((port + 1))
}

expect_pings() {
  (($(grep -c 'rdma-ping-[0-9]' "$1") == rounds)) || { cat "$1"; return 1; }
}

for host in "$1" "$2"; do
  echo "verbena pings rping at $host"
  serve rping -s -a "$host" -p "$port" -C "$rounds" -v
  timeout 60 verbena ping -c -a "$host" -p "$port" -C "$rounds" -V
  finish
  expect_pings "$work/server.log"

  echo "rping pings verbena at $host"
  serve verbena ping -s -a "$host" -p "$port" -C "$rounds"
  timeout 60 rping -c -a "$host" -p "$port" -C "$rounds" -V -v >"$work/client.log"
  finish
  expect_pings "$work/client.log"
done

echo "copy"
head -c 3000001 /dev/urandom >"$work/original"
serve verbena copy --listen "$1:$port" "$work/copy"
timeout 60 verbena copy --to "$1:$port" "$work/original" >/dev/null
finish
cmp "$work/original" "$work/copy"

# Emulated timings mean nothing, so only the verdict is kept.
for test in send-lat send-bw write-bw read-bw; do
  echo "bench $test"
  serve verbena bench "$test" --listen "$1:$port"
  timeout 60 verbena bench "$test" --connect "$1:$port" --verify --wait sleep --seconds 0.1 --size 8 --size 16K >/dev/null
  finish
done
