#!/usr/bin/env bash
# In the guest: stock rping under `verbena run --network` against the same on the kernel's siw0, both ways.
set -euo pipefail

port=7200
# shellcheck source=../hardware/guest/servers.sh
source "$(dirname "$0")/../hardware/guest/servers.sh"

common=(-a 198.51.100.1 -S 4097 -C 3 -V)

serve stock_rping -s -p "$port" "${common[@]}"
verbena run --network rping -c -p "$port" "${common[@]}"
finish_rping "$server" 3
port=$((port + 1))

serve verbena run --network --device iwarp rping -s -p "$port" "${common[@]}"
stock_rping -c -p "$port" "${common[@]}" &
client=$!
finish
finish_rping "$client" 3
