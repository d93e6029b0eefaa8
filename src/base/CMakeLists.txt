verbena_sources(
  verbena_objects
  address.cpp
  barriers.cpp
  biased_lock.cpp
  copy_on_fork.cpp
  descriptor.cpp
  errors.cpp
  fork.cpp
  logging.cpp
  mapping.cpp
  reactor.cpp
  socket.cpp
  spinner.cpp
  thread.cpp
  transport.cpp
  version.cpp)
target_compile_definitions(verbena_objects PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
