verbena_test(
  verbena_cli_tests
  bench_test.cpp
  command.cpp
  copy_faults_test.cpp
  copy_test.cpp
  exchange_test.cpp
  listener_test.cpp
  ping_test.cpp
  stream_test.cpp
  usage_test.cpp
  values_test.cpp
  LIBRARIES verbena_cli_core
  SLOW CopyFaults.ASecondSender*:Ping.TheClientFailsWhen*)
add_dependencies(verbena_cli_tests verbena_cli)

if(VERBENA_BUILD_BENCHMARKS)
  add_test(NAME compare COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.sh ${PROJECT_BINARY_DIR})
endif()
