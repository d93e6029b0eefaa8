verbena_sources(verbena_objects activity.cpp finding.cpp record.cpp status.cpp uplink.cpp)
