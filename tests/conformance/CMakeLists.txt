# What every transport must do alike, through the public API. See support/target.hpp to run it on an adapter.
verbena_test(verbena_conformance_tests address_space.cpp devices.cpp lifetimes.cpp memory.cpp methods.cpp processes.cpp)
add_subdirectory(cm)
add_subdirectory(verbs)

# The tests of waking count what a thread of the whole process does, so each needs a process of its own.
set(in_one_process */shm:-Waking.*)

# The shortcuts of the shm link must change nothing but speed.
add_test(NAME verbena_conformance_tests.without_shortcuts COMMAND verbena_conformance_tests --gtest_filter=${in_one_process})
set_tests_properties(verbena_conformance_tests.without_shortcuts PROPERTIES ENVIRONMENT VERBENA_SHORTCUTS=off
                                                                            FAIL_REGULAR_EXPRESSION "Running 0 tests")

# So must the kernel's copies between processes, which a sandbox may forbid.
add_test(NAME verbena_conformance_tests.without_cross_memory COMMAND verbena_conformance_tests --gtest_filter=${in_one_process})
set_tests_properties(verbena_conformance_tests.without_cross_memory PROPERTIES ENVIRONMENT VERBENA_CROSS_MEMORY=off
                                                                               FAIL_REGULAR_EXPRESSION "Running 0 tests")

# On its own, since it replaces malloc.
add_subdirectory(allocation)
