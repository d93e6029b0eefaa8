verbena_sources(verbena_objects exit.cpp service.cpp)
