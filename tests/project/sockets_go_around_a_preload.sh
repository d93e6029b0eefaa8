#!/usr/bin/env bash
# The libraries import none of the calls by which a preload would capture their sockets and epoll sets.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

captured='socket|socketpair|bind|listen|accept4?|connect|shutdown|get(sock|peer)name|[gs]etsockopt|epoll_.*|select'

for library in "$build_dir"/lib/{libverbena.so,verbena/libibverbs.so.1}; do
  nm --dynamic --undefined-only --format=just-symbols "$library" | cut -d @ -f 1 >imported
  grep -qx syscall imported || fail "found no imports in $library"
  if grep -xE "$captured" imported; then
    fail "$library takes these from the C library: call them through src/base/kernel.hpp"
  fi
done
