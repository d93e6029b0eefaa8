verbena_sources(verbena_test_support remote_end.cpp side.cpp verbs_test.cpp)
