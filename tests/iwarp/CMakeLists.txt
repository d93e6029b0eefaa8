verbena_test(
  verbena_iwarp_tests INTERNAL
  bad_frames.cpp
  delivery.cpp
  foreign_peer.cpp
  handshakes.cpp
  isolation.cpp
  streams.cpp
  tshark.cpp
  SLOW ForeignClose.*StaysSilent)
target_compile_definitions(verbena_iwarp_tests PRIVATE VERBENA_COMMAND="$<TARGET_FILE:verbena_cli>")
add_dependencies(verbena_iwarp_tests verbena_cli)

add_subdirectory(codec)
