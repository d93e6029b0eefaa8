verbena_sources(verbena_objects acceptor.cpp directory.cpp host.cpp message_stream.cpp messages.cpp names.cpp replies.cpp segment_pool.cpp session.cpp switchboard.cpp)
