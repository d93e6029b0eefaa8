verbena_test(
  verbena_endpoint_tests
  active_group_test.cpp
  connect_test.cpp
  diagnosis_test.cpp
  event_loop_test.cpp
  group_test.cpp
  scale_test.cpp
  server_test.cpp
  shared_receives_test.cpp
  tasks_test.cpp
  transfer_test.cpp
  SLOW Scale.TenThousand*:Grouping.ClosingWaitsForAllStoppedPeersAtOnce/tcp)
add_subdirectory(injected)
add_subdirectory(allocation)
