# The promises of docs/reliability.md: nothing hangs, leaks or corrupts, whatever the peer does.
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBENA_SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

verbena_test(
  verbena_fault_tests
  killed_peer.cpp
  leaks.cpp
  partition.cpp
  stopped_peer.cpp
  wake_ups.cpp
  LIBRARIES PkgConfig::VERBENA_SECCOMP)
add_subdirectory(walk)
