verbena_test(verbena_queue_pair_tests INTERNAL attaching.cpp lease.cpp random_walk.cpp sleeper.cpp stall_timer.cpp)
