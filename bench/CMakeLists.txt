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
