verbena_sources(verbena_objects debug_log.cpp instruments.cpp)
