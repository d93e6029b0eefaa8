verbena_sources(verbena_objects bell.cpp completion_channel.cpp completion_order.cpp completion_queue.cpp
                shared_receive_queue.cpp sleeper.cpp wait_set.cpp)
