#!/usr/bin/env bash
# The .deb has the right dependencies, and examples/ builds by itself against what it contains.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

cpack --config "$build_dir/CPackConfig.cmake" -G DEB -B "$scratch"
package=$(echo verbena_*.deb)

depends=$(dpkg-deb --field "$package" Depends)
recommends=$(dpkg-deb --field "$package" Recommends)
for needed in libc6 libstdc++6 libfmt libisal; do
  [[ $depends == *"$needed"* ]] || fail "the package does not depend on $needed: $depends"
done
for optional in libibverbs librdmacm; do
  [[ $depends != *"$optional"* ]] || fail "the package depends on $optional"
  [[ $recommends == *"$optional"* ]] || fail "the package does not recommend $optional"
done

dpkg-deb --extract "$package" unpacked
unpacked/usr/bin/verbena info
unpacked/usr/bin/verbena run -- ibv_devinfo | grep verbena0

cp -r "$source_dir/examples" examples
cmake -S examples -B build -DCMAKE_PREFIX_PATH="$scratch/unpacked/usr"
cmake --build build
program=$(find build -type f -executable -name "$example")
expect_library_from unpacked "$program"
run_example "$program"
