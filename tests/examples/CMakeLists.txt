verbena_test(verbena_example_tests examples.cpp under_faults.cpp SLOW UnderFaults.*)
add_dependencies(verbena_example_tests hello send_receive read_write rpc key_value block_store ring coroutine_echo selector_echo)
target_compile_definitions(verbena_example_tests PRIVATE EXAMPLES_DIRECTORY="$<TARGET_FILE_DIR:hello>")
