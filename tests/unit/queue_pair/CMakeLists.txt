verbena_test(verbena_queue_pair_tests INTERNAL attaching.cpp kernel_copies.cpp random_walk.cpp seams.cpp sleeper.cpp)
