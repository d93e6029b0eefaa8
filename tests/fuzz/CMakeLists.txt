# verbena_fuzzer(NAME [LIBRARY...])
#
# Builds bin/verbena_fuzz_NAME from NAME.cpp, which defines the two functions of fuzz.hpp, and has CTest run it for a
# few seconds. For a long run, start the program itself with libFuzzer's options.
function(verbena_fuzzer name)
  set(target verbena_fuzz_${name})
  add_executable(${target} ${name}.cpp)
  verbena_configure_target(${target})
  target_compile_options(${target} PRIVATE -O1 -fsanitize=fuzzer)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${target} PRIVATE verbena_fuzz_entry verbena_objects ${ARGN})
  add_test(NAME ${target} COMMAND ${target} -max_total_time=3 -timeout=30)
  set_tests_properties(${target} PROPERTIES TIMEOUT 120)
endfunction()

if(VERBENA_BUILD_FUZZERS)
  add_library(verbena_fuzz_entry OBJECT entry.cpp)
  verbena_configure_target(verbena_fuzz_entry)
  target_include_directories(verbena_fuzz_entry PUBLIC ${PROJECT_SOURCE_DIR}/tests)

  verbena_fuzzer(bench_exchange verbena_cli_core)
  verbena_fuzzer(copy_exchange verbena_cli_core)
  verbena_fuzzer(fpdu_stream)
  verbena_fuzzer(mpa_frame)
  verbena_fuzzer(port_messages)
  verbena_fuzzer(rsocket_messages)
  verbena_fuzzer(sessions verbena_test_support)
  verbena_fuzzer(shm_rings verbena_test_support)
endif()
