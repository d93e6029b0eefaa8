# The promises of docs/reliability.md: nothing hangs, leaks or corrupts, whatever the peer does.
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBENA_SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

verbena_test(
  verbena_fault_tests
  exhaustion.cpp
  handing_back.cpp
  host_process.cpp
  killed_peer.cpp
  leaks.cpp
  limits.cpp
  other_users.cpp
  partition.cpp
  puppet.cpp
  raw_socket.cpp
  restrictions.cpp
  stopped_peer.cpp
  visitors.cpp
  wake_ups.cpp
  LIBRARIES PkgConfig::VERBENA_SECCOMP
  SLOW KilledPeer.*:Leaks.NoneAfterTenThousand*)
add_subdirectory(memory)
add_subdirectory(walk)
