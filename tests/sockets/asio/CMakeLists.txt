find_package(OpenSSL 3 REQUIRED)
verbena_test(verbena_socket_asio_tests asio_test.cpp LIBRARIES OpenSSL::SSL)
