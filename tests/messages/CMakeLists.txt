verbena_test(
  verbena_message_tests
  active.cpp
  allocations.cpp
  bad_peers.cpp
  closing.cpp
  duplex.cpp
  eager.cpp
  errors.cpp
  idle_memory.cpp
  linger_time.cpp
  passive.cpp
  pieces.cpp
  private_data.cpp
  requests.cpp
  stalled_peer.cpp
  wire.cpp
  SLOW *Slow.*)
# For messages/wire.hpp, which needs nothing linked.
target_include_directories(verbena_message_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
