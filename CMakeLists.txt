cmake_minimum_required(VERSION 3.25)
project(verbena VERSION 0.1.0 DESCRIPTION "RDMA on an adapter, over shared memory and over TCP" LANGUAGES CXX)

option(VERBENA_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(VERBENA_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

include(cmake/Targets.cmake)

add_subdirectory(src)
if(VERBENA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
