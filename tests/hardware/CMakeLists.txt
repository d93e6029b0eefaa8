# These run anywhere, and link neither of rdma-core's libraries.
verbena_test(verbena_hardware_tests INTERNAL absence.cpp shadow_queue.cpp)
add_subdirectory(guest)
