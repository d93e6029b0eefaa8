verbena_test(verbena_base_tests addresses.cpp errors.cpp logging.cpp remote_buffer.cpp threads.cpp timeouts.cpp
             transports.cpp)
