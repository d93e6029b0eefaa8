verbena_test(
  verbena_socket_tests
  closing_test.cpp
  connecting_test.cpp
  options_test.cpp
  selector_test.cpp
  transfer_test.cpp)
