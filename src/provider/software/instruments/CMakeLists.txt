verbena_sources(verbena_objects debug_log.cpp inspection.cpp instruments.cpp recorder.cpp releases.cpp stacks.cpp)
add_subdirectory(check)
add_subdirectory(faults)
add_subdirectory(shuffle)
