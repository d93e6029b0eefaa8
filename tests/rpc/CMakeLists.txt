verbena_test(verbena_rpc_tests asio.cpp calls.cpp peers.cpp)
target_compile_definitions(verbena_rpc_tests PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
