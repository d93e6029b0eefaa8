cmake_minimum_required(VERSION 3.22)
project(verbena VERSION 0.3.0 DESCRIPTION "RDMA on an adapter, over shared memory and over TCP" LANGUAGES CXX)

# Inside another project, the defaults build the library and nothing else.
option(VERBENA_BUILD_CLI "Build the verbena command" ${PROJECT_IS_TOP_LEVEL})
option(VERBENA_BUILD_EXAMPLES "Build the examples" OFF)
option(VERBENA_BUILD_BENCHMARKS "Build the benchmarks in bench/" OFF)
option(VERBENA_BUILD_TESTS "Build the tests, and the command and examples that they run" OFF)
option(VERBENA_BUILD_FUZZERS "Build the libFuzzer targets among the tests (needs Clang)" OFF)
option(VERBENA_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(VERBENA_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
set(VERBENA_LIBRARY_OPTIONS "" CACHE STRING "Compiler options for the library alone, as a list")

# One translation unit for each directory compiles several times faster, and lets calls inline across files.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

include(cmake/Targets.cmake)

# Where `verbena run` finds its libraries, from the folder above its own, both built and installed.
set(VERBENA_DROP_IN_FOLDER lib/verbena)

if(VERBENA_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(src)
if(VERBENA_BUILD_CLI OR VERBENA_BUILD_TESTS)
  add_subdirectory(cli)
endif()
# Under a sanitizer the examples would add minutes to CI, and nothing that the tests do not cover.
if(VERBENA_BUILD_EXAMPLES OR (VERBENA_BUILD_TESTS AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize"))
  add_subdirectory(examples)
endif()
if(VERBENA_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(VERBENA_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
  endif()
endif()
if(VERBENA_BUILD_TESTS)
  # Optimising test code takes far longer than running it. This reaches only the directories added from here on.
  add_compile_options(-O0)
  add_subdirectory(tests)
endif()
