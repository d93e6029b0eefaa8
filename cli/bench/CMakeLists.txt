verbena_sources(
  verbena_cli
  command.cpp
  local_peer.cpp
  table.cpp
  tests.cpp
)
