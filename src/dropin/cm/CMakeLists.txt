verbena_sources(verbena_ibverbs addresses.cpp connecting.cpp endpoints.cpp events.cpp multicast.cpp)
