verbena_test(verbena_shuffle_tests liberties.cpp rules.cpp)
add_dependencies(verbena_shuffle_tests verbena_cli)
target_compile_definitions(verbena_shuffle_tests PRIVATE VERBENA_COMMAND="$<TARGET_FILE:verbena_cli>")
