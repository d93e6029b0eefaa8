#!/usr/bin/env bash
# run.sh PROGRAM TRANSPORT: runs PROGRAM as a server and, with the addresses that it prints, as its client.
set -euo pipefail

export VERBENA_TRANSPORT=$2

exec {announcement}< <(exec timeout 200 "$1")
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
read -ra addresses -u "$announcement"

used=$(timeout 200 "$1" "${addresses[@]}")
wait "$server"
trap - EXIT
[[ $used == "$2" ]] || { echo "the client used '$used', and not $2" >&2 && exit 1; }
