if(NOT TARGET verbena_cli_core)
  message(FATAL_ERROR "The floors are timed by the code of `verbena bench`: set VERBENA_BUILD_CLI too.")
endif()

add_executable(verbena_floor)
verbena_configure_target(verbena_floor)
verbena_sources(verbena_floor main.cpp memory_floors.cpp partner.cpp socket_floors.cpp wake_floor.cpp)
target_link_libraries(verbena_floor PRIVATE verbena_cli_core verbena::static)

add_executable(verbena_connections)
verbena_configure_target(verbena_connections)
verbena_sources(verbena_connections connections.cpp partner.cpp)
target_link_libraries(verbena_connections PRIVATE verbena_cli_core verbena::static)

find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
add_executable(verbena_servers)
verbena_configure_target(verbena_servers)
verbena_sources(verbena_servers partner.cpp servers/asio.cpp servers/channels.cpp servers/main.cpp servers/streams.cpp)
target_include_directories(verbena_servers PRIVATE .)
target_include_directories(verbena_servers SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
# Asio 1.22 does not find standard coroutines in Clang by itself.
target_compile_definitions(verbena_servers PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
target_link_libraries(verbena_servers PRIVATE verbena_cli_core verbena::static)
