verbena_sources(verbena_objects software.cpp)
foreach(part memory queues queue_pair shm iwarp connect datagram)
  add_subdirectory(${part})
endforeach()
