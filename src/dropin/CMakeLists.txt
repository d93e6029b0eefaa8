# libibverbs.so.1 and librdmacm.so.1, for `verbena run`. They have a folder of their own, which no loader searches
# unasked. Both have a link without the version, for dlopen().

include(Unsupported.cmake)

function(verbena_drop_in target name map)
  add_library(${target} SHARED)
  verbena_configure_target(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${map}
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition ${VERBENA_LIBRARY_OPTIONS})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                                        LINKER:--as-needed)
endfunction()

verbena_drop_in(verbena_ibverbs ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map)
verbena_sources(
  verbena_ibverbs
  adapter.cpp
  address_handle.cpp
  boundary.cpp
  completion_queue.cpp
  counters.cpp
  device.cpp
  device_events.cpp
  memory.cpp
  names.cpp
  port.cpp
  posting.cpp
  privileges.cpp
  queue_pair.cpp
  quota.cpp
  recent_senders.cpp
  request_batch.cpp
  shared_queue.cpp
  signals.cpp
  transitions.cpp)
# These redefine what system headers declare.
target_sources(verbena_ibverbs PRIVATE mappings.cpp unsupported.cpp)
# The library's own calls of these go to the first definition, as the program's do. That may be an allocator's.
foreach(name free realloc mmap munmap mremap mprotect madvise)
  target_link_options(verbena_ibverbs PRIVATE LINKER:--export-dynamic-symbol=${name})
endforeach()
add_subdirectory(cm)
add_subdirectory(standalone)
add_subdirectory(sysfs)
add_subdirectory(rsocket)
target_include_directories(verbena_ibverbs SYSTEM PRIVATE ${VERBENA_RDMA_CORE_INCLUDE_DIRS})
target_link_libraries(verbena_ibverbs PRIVATE verbena_static ${dependencies})

verbena_drop_in(verbena_rdmacm rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/cm/librdmacm.map)
target_sources(verbena_rdmacm PRIVATE cm/forward.cpp)
# One signature forwards every call, which UBSan would hold against a program that takes the address of one.
target_compile_options(verbena_rdmacm PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
target_link_libraries(verbena_rdmacm PRIVATE verbena_ibverbs)
set_target_properties(verbena_rdmacm PROPERTIES INSTALL_RPATH $ORIGIN BUILD_RPATH_USE_ORIGIN ON)

configure_file(valgrind.supp ${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER}/valgrind.supp COPYONLY)

# clang-tidy looks for its settings beside a unity unit.
configure_file(.clang-tidy .clang-tidy COPYONLY)
