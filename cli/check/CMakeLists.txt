# Only the headers: libdw is loaded when there is something to report, so the command runs where there is none.
find_path(VERBENA_LIBDW_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)
target_include_directories(verbena_cli SYSTEM PRIVATE ${VERBENA_LIBDW_INCLUDE_DIR})
target_link_libraries(verbena_cli PRIVATE ${CMAKE_DL_LIBS})
verbena_sources(verbena_cli check.cpp report.cpp suppressions.cpp symbols.cpp)
