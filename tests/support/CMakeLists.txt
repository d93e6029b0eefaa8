# What all tests share. It leaves open which build of the library they link.
add_library(verbena_test_support STATIC)
verbena_configure_target(verbena_test_support)
verbena_sources(
  verbena_test_support
  child_process.cpp
  delays.cpp
  deviations.cpp
  main.cpp
  network_namespace.cpp
  patterns.cpp
  peer.cpp
  resources.cpp
  scale.cpp
  slow_relay.cpp
  target.cpp)
# Objects of their own, so that a fuzzer, which brings another main() and other coverage hooks, can use the rest.
set_source_files_properties(main.cpp delays.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Its hooks run at every comparison of the library.
set_source_files_properties(delays.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
target_include_directories(verbena_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(verbena_test_support PUBLIC GTest::gtest Threads::Threads)
add_subdirectory(verbs)
