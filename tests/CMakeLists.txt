find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
include(GoogleTest)

# verbena_test(NAME [INTERNAL] SOURCE... [LIBRARIES LIBRARY...] [ENVIRONMENT NAME=VALUE])
#
# Builds bin/NAME from GoogleTest sources, with the support library and its main(). It links the shared library, or
# with INTERNAL the library's objects and so the headers in src/. Each case becomes the CTest test NAME.Suite.Case,
# in a process of its own, so that a skip shows in the summary and a hang costs one case.
function(verbena_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test INTERNAL ENVIRONMENT LIBRARIES)
  add_executable(${name})
  verbena_configure_target(${name})
  verbena_sources(${name} ${test_UNPARSED_ARGUMENTS})
  if(test_INTERNAL)
    set(library verbena_objects)
  else()
    set(library verbena::verbena)
  endif()
  target_link_libraries(${name} PRIVATE verbena_test_support ${library} ${test_LIBRARIES})
  if(test_ENVIRONMENT)
    set(environment ENVIRONMENT ${test_ENVIRONMENT})
  endif()
  gtest_discover_tests(
    ${name}
    TEST_PREFIX ${name}. NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60
    # The list of cases is cached, and one that VERBENA_TEST_TARGETS has since removed must not pass.
    PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION "Running 0 tests" ${environment})
endfunction()

add_subdirectory(support)
add_subdirectory(conformance)
add_subdirectory(compatibility)
add_subdirectory(unit/base)
add_subdirectory(unit/queue_pair)
add_subdirectory(project)
add_subdirectory(sockets)
add_subdirectory(iwarp)
add_subdirectory(fuzz)
add_subdirectory(cli)
add_subdirectory(endpoints)
add_subdirectory(faults)
add_subdirectory(messages)
if(TARGET hello)
  add_subdirectory(examples)
endif()
add_subdirectory(asio)
add_subdirectory(hardware)
add_subdirectory(dropin)
