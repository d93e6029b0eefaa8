verbena_sources(verbena_test_support side.cpp verbs_test.cpp)
