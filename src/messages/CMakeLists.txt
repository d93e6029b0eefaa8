verbena_sources(verbena_objects channel_core.cpp message_channel.cpp orphans.cpp receive_ring.cpp region_pool.cpp
                send_ring.cpp)
