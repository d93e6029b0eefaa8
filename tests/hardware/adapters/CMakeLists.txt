# These need a hardware target, and most need a habit of the double. tests/guest.list gives them both.
add_executable(verbena_adapter_tests)
verbena_configure_target(verbena_adapter_tests)
verbena_sources(verbena_adapter_tests connections.cpp fallback.cpp queue_pairs.cpp requests.cpp)
target_link_libraries(verbena_adapter_tests PRIVATE verbena_test_support verbena_adapter_double verbena::verbena)
