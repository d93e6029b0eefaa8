#!/usr/bin/env bash
# A plugin that has the static library in it, linked with no special option, can be closed while the library's
# threads run.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# Only the entry point is exported: a unique symbol of the standard library's would keep the plugin loaded.
echo '{ global: use_verbena; local: *; };' >exports
"$CXX" "${strict_flags[@]}" -shared -fPIC "$source_dir/tests/project/plugin/plugin.cpp" \
  "$build_dir/lib/libverbena.a" -lfmt -lisal -Wl,--version-script=exports -o plugin.so
"$CXX" "${strict_flags[@]}" "$source_dir/tests/project/plugin/host.cpp" -ldl -o host
timeout 60 ./host ./plugin.so || fail "the host exited with status $?"
