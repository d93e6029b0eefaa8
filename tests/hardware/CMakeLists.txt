# These run anywhere, and link neither of rdma-core's libraries.
verbena_test(verbena_hardware_tests INTERNAL absence.cpp shadow_queue.cpp)
add_subdirectory(guest)

# A sanitizer calls dlvsym(), which the double replaces, before any instrumented code can run.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_subdirectory(double)
  add_subdirectory(adapters)
endif()
