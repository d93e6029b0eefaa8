verbena_sources(verbena_objects software.cpp)
