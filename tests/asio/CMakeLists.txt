verbena_test(verbena_asio_tests lifetimes.cpp messages.cpp requests.cpp)
