verbena_sources(verbena_objects injector.cpp injector_devices.cpp injector_requests.cpp orders.cpp trigger.cpp)
