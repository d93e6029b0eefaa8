verbena_sources(verbena_objects cm_connecting.cpp cm_driving.cpp cm_id.cpp cm_listening.cpp dial_queue.cpp dialer.cpp link_call.cpp port.cpp port_table.cpp route.cpp route_shm.cpp route_tcp.cpp)
