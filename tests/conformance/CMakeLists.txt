# What every transport must do alike, through the public API. See support/target.hpp to run it on an adapter.
verbena_test(verbena_conformance_tests address_space.cpp devices.cpp lifetimes.cpp memory.cpp methods.cpp processes.cpp)
add_subdirectory(cm)
add_subdirectory(verbs)

# On its own, since it replaces malloc.
add_subdirectory(allocation)
