find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBENA_ISAL REQUIRED IMPORTED_TARGET libisal)

# What the tests, fuzzers and floors share with the command. It leaves open which build of the library they link.
add_library(verbena_cli_core STATIC)
verbena_configure_target(verbena_cli_core)
verbena_sources(verbena_cli_core console.cpp mailbox.cpp peer.cpp text.cpp bench/histogram.cpp bench/plan.cpp
                copy/files.cpp copy/protocol.cpp)
target_compile_options(verbena_cli_core PRIVATE ${VERBENA_LIBRARY_OPTIONS})
target_include_directories(verbena_cli_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(verbena_cli_core PUBLIC fmt::fmt PRIVATE PkgConfig::VERBENA_ISAL)

add_executable(verbena_cli)
verbena_configure_target(verbena_cli)
set_target_properties(verbena_cli PROPERTIES OUTPUT_NAME verbena)
target_link_libraries(verbena_cli PRIVATE verbena_cli_core verbena::static CLI11::CLI11 nlohmann_json::nlohmann_json)
verbena_sources(
  verbena_cli
  cat.cpp
  copy/command.cpp
  copy/progress.cpp
  copy/transfer.cpp
  info.cpp
  inject.cpp
  main.cpp
  ping.cpp
  run.cpp
  sockets.cpp
)
target_include_directories(verbena_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(verbena_cli PRIVATE VERBENA_DROP_IN_FOLDER="${VERBENA_DROP_IN_FOLDER}")
add_dependencies(verbena_cli verbena_rdmacm)
add_subdirectory(bench)
add_subdirectory(check)
add_subdirectory(ps)
add_subdirectory(record)
add_subdirectory(run)

# CLI11 and nlohmann-json are slow to compile and never hot, so each has one unit, lightly optimised.
target_sources(verbena_cli PRIVATE arguments.cpp json.cpp)
set_source_files_properties(arguments.cpp json.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
