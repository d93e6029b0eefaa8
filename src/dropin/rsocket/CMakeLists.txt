verbena_sources(verbena_ibverbs rpoll.cpp rsocket.cpp)
