verbena_test(
  verbena_socket_tests
  closing_test.cpp
  connecting_test.cpp
  delivery_test.cpp
  model_test.cpp
  options_test.cpp
  progress_test.cpp
  rstream_test.cpp
  scale_test.cpp
  selector_test.cpp
  timeouts_test.cpp
  transfer_test.cpp
  wire_test.cpp
  SLOW *Slow.*:Scale.ThreadsOpen*:Scale.FiveThousand*)
add_subdirectory(asio)
