# What every transport must do alike, through the public API. See support/target.hpp to run it on an adapter.
verbena_test(verbena_conformance_tests devices.cpp memory.cpp)
add_subdirectory(cm)
add_subdirectory(verbs)
