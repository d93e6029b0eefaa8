# Linked with the system's libraries, as any program is. CTest starts it with the drop-in's on the search path.
verbena_test(
  verbena_ibverbs_tests
  between_hosts.cpp
  buffers.cpp
  connections.cpp
  datagrams.cpp
  fixture.cpp
  devices.cpp
  manager.cpp
  manager_calls.cpp
  manager_ports.cpp
  mappings.cpp
  queues.cpp
  random_walk.cpp
  refusals.cpp
  shortages.cpp
  windows.cpp
  LIBRARIES PkgConfig::VERBENA_SYSTEM_VERBS
  SLOW UnansweredDisconnect.*
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER})
add_dependencies(verbena_ibverbs_tests verbena_rdmacm)
