verbena_sources(verbena_objects driver.cpp engine.cpp linger.cpp polling_queue.cpp queue_pair.cpp)
