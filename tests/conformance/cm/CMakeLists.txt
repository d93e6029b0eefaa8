verbena_sources(verbena_conformance_tests addresses.cpp events.cpp handshakes.cpp teardown.cpp)
