find_package(PkgConfig REQUIRED)

# Debian's programs, under `verbena run`.
pkg_check_modules(VERBENA_MPI REQUIRED IMPORTED_TARGET ompi-c)
add_executable(verbena_mpi_exchange mpi_exchange.cpp)
verbena_configure_target(verbena_mpi_exchange)
target_compile_definitions(verbena_mpi_exchange PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(verbena_mpi_exchange PRIVATE PkgConfig::VERBENA_MPI)

verbena_test(verbena_stock_tests pairs_test.cpp run_test.cpp stock_programs.cpp)
target_compile_definitions(verbena_stock_tests PRIVATE VERBENA_COMMAND="$<TARGET_FILE:verbena_cli>"
                                                       MPI_EXCHANGE="$<TARGET_FILE:verbena_mpi_exchange>")
add_dependencies(verbena_stock_tests verbena_cli verbena_mpi_exchange)

add_subdirectory(verbs)
