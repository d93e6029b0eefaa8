# A program of its own, because counting replaces malloc.
verbena_test(verbena_endpoint_allocation_tests ../../conformance/allocation/allocation_counter.cpp data_path_test.cpp)
