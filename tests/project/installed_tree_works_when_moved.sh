#!/usr/bin/env bash
# A moved installation serves its command, and both libraries through find_package and pkg-config.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

cmake --install "$build_dir" --prefix "$scratch/installed" >/dev/null
mv installed moved
prefix=$scratch/moved
if grep -rIlF -e "$source_dir/" -e "$build_dir/" -e "$scratch/installed" "$prefix"; then
  fail "these files name a directory outside the installation"
fi

expect_static() {
  if ldd "$1" | grep libverbena; then fail "$1 needs the shared library"; fi
}

"$prefix/bin/verbena" info
"$prefix/bin/verbena" run -- ibv_devinfo | grep verbena0
grep -A 20 '^\.SH VERBENA COPY' "$prefix/share/man/man1/verbena.1" | grep -F '\-\-listen'

cp -r "$source_dir/tests/project/installed" user
cp "$source_dir/examples/$example.cpp" user/main.cpp
cmake -S user -B build -DCMAKE_PREFIX_PATH="$prefix"
cmake --build build
expect_library_from "$prefix" build/with_shared
run_example build/with_shared
expect_static build/with_static
run_example build/with_static

PKG_CONFIG_PATH=$(find "$prefix" -name pkgconfig)
export PKG_CONFIG_PATH
read -ra compile <<<"$(pkg-config --cflags verbena)"
read -ra shared <<<"$(pkg-config --libs verbena)"
read -ra static <<<"$(pkg-config --libs --static verbena)"
"$CXX" -std=c++20 "${compile[@]}" -c user/main.cpp
"$CXX" main.o "${shared[@]}" -Wl,-rpath,"$(pkg-config --variable=libdir verbena)" -o with_shared
"$CXX" main.o "${static[@]/#-lverbena/-l:libverbena.a}" -o with_static
expect_library_from "$prefix" with_shared
run_example ./with_shared
expect_static with_static
run_example ./with_static
