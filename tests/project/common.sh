# shellcheck shell=bash disable=SC2034  # The tests use these variables.
# Each test takes the build directory as its argument, and works in an empty directory outside the checkout.
set -euo pipefail

source_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$(realpath "${1:?give the build directory}")
CXX=${CXX:-c++}
strict_flags=(-std=c++20 -Wall -Wextra -Wpedantic -Werror -I "$source_dir/include")

# Runs without arguments, and moves data through the library.
example=hello

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect_library_from DIRECTORY PROGRAM: the program must not be finding the library in the build directory.
expect_library_from() {
  local found
  found=$(ldd "$2" | awk '/libverbena/ {print $3}')
  [[ $(realpath "$found") == "$(realpath "$1")"/* ]] || fail "$2 loads '$found', which is outside $1"
}

run_example() {
  timeout 60 "$1" || fail "$1 exited with status $?"
}
