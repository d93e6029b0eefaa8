# It has the soname of NVIDIA's library, for which it also stands in.
add_library(verbena_adapter_double SHARED)
verbena_configure_target(verbena_adapter_double)
verbena_sources(verbena_adapter_double connections.cpp data_path.cpp devices.cpp habits.cpp interposer.cpp queue_pairs.cpp)
target_include_directories(verbena_adapter_double PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(verbena_adapter_double SYSTEM PRIVATE ${VERBENA_RDMA_CORE_INCLUDE_DIRS})
target_link_libraries(verbena_adapter_double PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(verbena_adapter_double PROPERTIES OUTPUT_NAME mlx5 SOVERSION 1
                                                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/double)
