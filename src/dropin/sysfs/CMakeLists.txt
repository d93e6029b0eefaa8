verbena_sources(verbena_ibverbs handles.cpp listing.cpp lookup.cpp tree.cpp)
# These define the C library's names, which the others call.
target_sources(verbena_ibverbs PRIVATE directory_calls.cpp file_calls.cpp status_calls.cpp)
