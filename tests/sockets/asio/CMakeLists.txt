find_package(OpenSSL 3 REQUIRED)
verbena_test(verbena_socket_asio_tests asio_test.cpp LIBRARIES OpenSSL::SSL)
# Asio 1.22 does not find standard coroutines in Clang by itself.
target_compile_definitions(verbena_socket_asio_tests PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
