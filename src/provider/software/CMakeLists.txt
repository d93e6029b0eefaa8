verbena_sources(verbena_objects device.cpp software.cpp)
foreach(part memory queues queue_pair shm iwarp session datagram connect instruments)
  add_subdirectory(${part})
endforeach()
