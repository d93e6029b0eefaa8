verbena_test(verbena_rpc_tests asio.cpp bulk.cpp calls.cpp handlers.cpp late_server.cpp peers.cpp)
target_compile_definitions(verbena_rpc_tests PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)

# A program of its own, because counting replaces malloc.
verbena_test(verbena_rpc_allocation_tests ../conformance/allocation/allocation_counter.cpp allocations.cpp)
