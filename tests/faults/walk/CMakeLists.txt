verbena_sources(verbena_fault_tests random_walk.cpp walker.cpp)
