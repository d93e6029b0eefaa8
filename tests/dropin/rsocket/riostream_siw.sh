#!/usr/bin/env bash
# In the guest: stock riostream under `verbena run --network` against the same on the kernel's siw0, both ways.
# Each side writes to what the other has mapped, and checks what it is written.
set -euo pipefail

port=7300
# shellcheck source=../../hardware/guest/servers.sh
source "$(dirname "$0")/../../hardware/guest/servers.sh"

common=(-S 5000 -C 2 -I 2 -T v -T b)

serve riostream -b 198.51.100.1 -p "$port" "${common[@]}"
verbena run --network riostream -s 198.51.100.1 -p "$port" "${common[@]}" | grep custom
finish

serve verbena run --network riostream -b 198.51.100.1 -p "$port" "${common[@]}"
riostream -s 198.51.100.1 -p "$port" "${common[@]}" | grep custom
finish
