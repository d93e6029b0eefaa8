#!/usr/bin/env bash
# In the guest: `verbena ping` on tcp against stock rping on the kernel's siw0, as client and as server.
set -euo pipefail

port=7100
# shellcheck source=../hardware/guest/servers.sh
source "$(dirname "$0")/../hardware/guest/servers.sh"

for size in 64 4097 65535; do
  ping_both_ways 198.51.100.1 "$size" --transport tcp
done
ping_both_ways 198.51.100.1 65535 --transport tcp --no-crc
