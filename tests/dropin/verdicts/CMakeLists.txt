# What a device makes of a program, right or wrong: on one host, between two, and on the kernel's Soft-RoCE.
verbena_test(
  verbena_verdict_tests
  ../../cli/command.cpp
  ../verbs/fixture.cpp
  differential.cpp
  inspecting.cpp
  manager_rig.cpp
  order.cpp
  paths.cpp
  scale.cpp
  script.cpp
  station.cpp
  unreliable.cpp
  windows.cpp
  LIBRARIES PkgConfig::VERBENA_SYSTEM_VERBS
  SLOW Differential.*:Partition.*
  ALONE Inspecting.*  # `verbena ps` wakes every process that has the device, and other tests count wake-ups.
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER})
target_compile_definitions(verbena_verdict_tests
                           PRIVATE DROP_IN_FOLDER="${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER}")
add_dependencies(verbena_verdict_tests verbena_cli verbena_rdmacm)
