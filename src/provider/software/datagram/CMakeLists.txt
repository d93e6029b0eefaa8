verbena_sources(verbena_objects datagram_queue_pair.cpp inlets.cpp outlet.cpp router.cpp routing_header.cpp)
