verbena_sources(verbena_ibverbs connecting.cpp files.cpp options.cpp repoll.cpp rpoll.cpp rsocket.cpp transfers.cpp watch.cpp)
# It redefines what system headers declare.
target_sources(verbena_ibverbs PRIVATE exit.cpp)
