verbena_sources(
  verbena_objects
  connection_id.cpp
  connection_state.cpp
  event_channel.cpp
  event_queue.cpp
  private_data.cpp
  selection.cpp)
