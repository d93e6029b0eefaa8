#!/usr/bin/env bash
# What the shared library shows to the dynamic linker.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

library=$build_dir/lib/libverbena.so
readelf --dynamic "$library" >dynamic
nm --dynamic --defined-only --demangle "$library" | cut -d ' ' -f 3- >exported

grep -qE 'SONAME.*\[libverbena\.so\.[0-9]+\.[0-9]+\]' dynamic || fail "the library has no versioned soname"
if grep -E 'NEEDED.*lib(ibverbs|rdmacm)' dynamic; then
  fail "the library cannot load without rdma-core"
fi

grep -q '^verbena::version()' exported || fail "the API is not exported"
if grep -vE '^([a-zA-Z -]+ (for|to) )?verbena::' exported; then
  fail "these names are not verbena's"
fi
if grep -E '^([a-zA-Z -]+ (for|to) )?verbena::(base|provider|hardware|software)::' exported; then
  fail "these names are internal"
fi

nm --print-file-name "$build_dir/lib/libverbena.a" >symbols
if grep _GLOBAL__sub_I symbols; then
  fail "these objects run constructors at load time"
fi
if grep __cxa_guard_acquire symbols; then
  fail "these objects have a guarded static, for which a forked child could wait for ever: use base::immortal()"
fi
