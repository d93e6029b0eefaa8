verbena_sources(verbena_objects injector.cpp trigger.cpp)
