verbena_sources(verbena_conformance_tests addresses.cpp client_addresses.cpp events.cpp handshakes.cpp teardown.cpp)
