verbena_sources(verbena_ibverbs connecting.cpp files.cpp options.cpp repoll.cpp rpoll.cpp rsocket.cpp transfers.cpp watch.cpp)
