# What a program sees of `verbena inject` and VERBENA_FAULTS.
verbena_test(
  verbena_injection_tests
  ../../cli/command.cpp
  ../../conformance/allocation/allocation_counter.cpp
  ../verbs/fixture.cpp
  ../verdicts/manager_rig.cpp
  ../verdicts/station.cpp
  connections.cpp
  cpp_api.cpp
  devices.cpp
  orders.cpp
  requests.cpp
  LIBRARIES PkgConfig::VERBENA_SYSTEM_VERBS
  SLOW CutManager.*TimeOut:*ThePeersFailsARequestToo/tcp
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER})
target_compile_definitions(verbena_injection_tests
                           PRIVATE DROP_IN_FOLDER="${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER}")
add_dependencies(verbena_injection_tests verbena_cli verbena_rdmacm)
