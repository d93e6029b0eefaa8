verbena_sources(verbena_objects clause.cpp devices.cpp faults.cpp)
