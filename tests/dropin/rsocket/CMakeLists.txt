# As in ../verbs, CTest starts it with the drop-in libraries on the search path.
pkg_check_modules(VERBENA_SYSTEM_RDMACM REQUIRED IMPORTED_TARGET librdmacm)
verbena_test(
  verbena_rsocket_tests
  connecting.cpp
  epoll.cpp
  mappings.cpp
  options.cpp
  polling.cpp
  transfers.cpp
  waits.cpp
  SLOW *Slow.*
  LIBRARIES PkgConfig::VERBENA_SYSTEM_RDMACM ${CMAKE_DL_LIBS}
  ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER})
add_dependencies(verbena_rsocket_tests verbena_rdmacm)

# It is slow where it has yet to fetch Redis, which cannot load libraries that are built with a sanitizer.
add_test(NAME Rspreload.carries_redis COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/redis.sh ${PROJECT_BINARY_DIR})
set_tests_properties(Rspreload.carries_redis PROPERTIES LABELS "project;slow" TIMEOUT 900 SKIP_RETURN_CODE 77)
