#!/usr/bin/env bash
# The archive's `verbena run` works for an ordinary user, in a root that has the C library and the program alone.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

cpack --config "$build_dir/CPackConfig.cmake" -G TGZ -B "$scratch"
mkdir -p root/{home/anywhere,proc,dev,bin}
tar -xf verbena-*.tar.gz --strip-components=1 -C root/home/anywhere

libraries=(root/home/anywhere/lib/verbena/*.so.1)
needed=$(readelf --dynamic "${libraries[@]}" | grep NEEDED)
[[ $needed == *libc.so* ]] || fail "found no dependencies: $needed"
if grep -E 'stdc\+\+|fmt|isal' <<<"$needed"; then
  fail "the drop-in libraries would bring these into a program"
fi
if nm --dynamic --defined-only "${libraries[@]}" | grep -E ' (_Z|__cxa_|__gxx_|crc32)'; then
  fail "the drop-in libraries would hide a program's own definitions of these"
fi

if ! unshare --mount --net --pid --fork true; then
  echo "SKIPPED: the rest needs root, for its namespaces"
  exit 77
fi
for program in bash cat ib_write_bw ibv_devinfo; do
  cp "$(type -P "$program")" root/bin
  ldd "root/bin/$program" | grep -o '/[^ ]*' | grep -v libibverbs | grep -v librdmacm | xargs cp --parents -t root
done
cp --parents -t root "$(ldd "${libraries[0]}" | awk '/libgcc_s/ {print $3}')" \
  "$(ldd "$build_dir/bin/verbena" | awk '/libm.so/ {print $3}')"
chmod -R a+rX "$scratch"

cat >root/script <<'END'
set -ex
ibv_devinfo
cat /sys/class/infiniband/verbena0/ports/1/gids/0
ib_write_bw -F -n 10 -R &
for _ in {1..100}; do ib_write_bw -F -n 10 -R 127.0.0.1 && break; done
wait $!
[[ $(</proc/self/maps) != *@(stdc++|libfmt|libisal)* ]]
END
# shellcheck disable=SC2016  # It is for the inner shell.
timeout 60 unshare --mount --net --pid --fork --kill-child --mount-proc=root/proc sh -ec '
  ip link set lo up
  PATH=/bin $(command -v chroot) --userspec=1:1 root /home/anywhere/bin/verbena run --device roce bash /script' >output
grep 'BW average' output
