#!/usr/bin/env bash
# In the guest: `verbena ping` on tcp against stock rping on the kernel's siw0, as client and as server.
set -euo pipefail

address=198.51.100.1
port=7200

# Runs a server, and then a client once the server listens.
pair() {
  local server=$1 client=$2
  shift 2
  port=$((port + 1))
  $server -s -a "$address" -p "$port" -C 3 "$@" &
  local pid=$!
  until [[ -n $(ss -Hltn "sport = :$port") ]]; do
    kill -0 "$pid"
    sleep 0.1
  done
  $client -c -a "$address" -p "$port" -C 3 -V "$@"
  wait "$pid"
}

stock() { timeout 60 rping "$@"; }
ours() { timeout 60 verbena ping --transport tcp "$@"; }
ours_without_crc() { ours --no-crc "$@"; }

for size in 64 4097 65535; do
  pair stock ours -S "$size"
  pair ours stock -S "$size"
done
pair stock ours_without_crc -S 65535
pair ours_without_crc stock -S 65535
