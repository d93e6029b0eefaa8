verbena_sources(verbena_objects connection.cpp dialer.cpp host.cpp listener.cpp port.cpp shm_handshake.cpp tcp_handshake.cpp)
