verbena_sources(verbena_objects connection.cpp dialer.cpp listener.cpp shm_handshake.cpp tcp_handshake.cpp)
