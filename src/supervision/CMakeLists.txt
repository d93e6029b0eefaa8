verbena_sources(verbena_objects finding.cpp record.cpp uplink.cpp)
