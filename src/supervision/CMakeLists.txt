verbena_sources(verbena_objects activity.cpp finding.cpp order.cpp record.cpp status.cpp uplink.cpp)
