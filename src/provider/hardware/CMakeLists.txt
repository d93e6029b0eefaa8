verbena_sources(verbena_objects hardware.cpp)
