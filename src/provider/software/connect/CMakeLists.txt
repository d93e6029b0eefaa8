verbena_sources(verbena_objects connection.cpp dialer.cpp links.cpp listener.cpp)
