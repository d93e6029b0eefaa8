verbena_sources(verbena_objects shuffler.cpp)
