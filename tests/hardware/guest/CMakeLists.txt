# These need the devices of scripts/rdma-vm, and are in tests/guest.list. Elsewhere they are skipped.
find_library(VERBENA_IBVERBS_LIBRARY ibverbs REQUIRED)
verbena_test(verbena_guest_tests device_events.cpp first_message.cpp native.cpp selection.cpp LIBRARIES ${VERBENA_IBVERBS_LIBRARY})

# For post-cost.sh, which counts its instructions.
add_executable(verbena_post_cost post_cost.cpp)
verbena_configure_target(verbena_post_cost)
target_compile_options(verbena_post_cost PRIVATE -O2)
target_link_libraries(verbena_post_cost PRIVATE verbena::verbena)
