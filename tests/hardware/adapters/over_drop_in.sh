#!/usr/bin/env bash
# Runs tests through the hardware provider, with the double over the drop-in libraries.
#
#   over_drop_in.sh HABITS DOUBLE DROP_IN_FOLDER TESTS [ARGUMENT...]
#
# An adapter does not serve loopback's addresses, so this makes a network namespace that has another.
set -euo pipefail

if [[ $1 != --inside ]]; then
  if ! unshare --map-root-user --net true; then
    echo "skipped: this user may not make a network namespace"
    exit 77
  fi
  exec unshare --map-root-user --net "$0" --inside "$@"
fi

ip link set lo up
ip address add 192.0.2.1/32 dev lo
export VERBENA_TEST_HABITS=$2 VERBENA_TEST_TARGETS=dropin=hardware@192.0.2.1 VERBENA_QUIET=1
LD_PRELOAD=$3 LD_LIBRARY_PATH=$4 exec "${@:5}"
