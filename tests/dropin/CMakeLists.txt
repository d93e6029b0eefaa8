find_package(PkgConfig REQUIRED)

# Debian's programs, under `verbena run`.
pkg_check_modules(VERBENA_MPI REQUIRED IMPORTED_TARGET ompi-c)
add_executable(verbena_mpi_exchange mpi_exchange.cpp)
verbena_configure_target(verbena_mpi_exchange)
target_compile_definitions(verbena_mpi_exchange PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(verbena_mpi_exchange PRIVATE PkgConfig::VERBENA_MPI)

add_executable(verbena_gloo_allreduce gloo_allreduce.cpp)
verbena_configure_target(verbena_gloo_allreduce)
target_link_libraries(verbena_gloo_allreduce PRIVATE gloo)

# Wrong programs for `verbena run --check`, whose reports name their lines. The second links the library statically, so
# that it runs from any folder, and its own frames have to be told from the library's.
pkg_check_modules(VERBENA_SYSTEM_VERBS REQUIRED IMPORTED_TARGET libibverbs librdmacm)
set(mistakes accesses.cpp buffers.cpp events.cpp failures.cpp main.cpp queues.cpp regions.cpp)
list(TRANSFORM mistakes PREPEND programs/mistakes/)
add_executable(verbena_mistakes ${mistakes})
add_executable(verbena_api_mistakes programs/api_mistakes.cpp)
foreach(name mistakes api_mistakes)
  verbena_configure_target(verbena_${name})
  target_compile_options(verbena_${name} PRIVATE -g1 -O0)
endforeach()
target_link_libraries(verbena_mistakes PRIVATE PkgConfig::VERBENA_SYSTEM_VERBS)
target_link_libraries(verbena_api_mistakes PRIVATE verbena::static)

add_executable(verbena_resend ${PROJECT_SOURCE_DIR}/examples/resend.cpp)
verbena_configure_target(verbena_resend)
target_link_libraries(verbena_resend PRIVATE PkgConfig::VERBENA_SYSTEM_VERBS)

verbena_test(verbena_stock_tests applications_test.cpp check_test.cpp faults_test.cpp pairs_test.cpp
             recording_test.cpp run_test.cpp stock_programs.cpp sysfs_test.cpp tools_test.cpp
             SLOW Checked/*:Shuffled/*:Roce/*:Iwarp/*:TwoDevices/*:*RdmaCore.*)
target_compile_definitions(verbena_stock_tests PRIVATE VERBENA_COMMAND="$<TARGET_FILE:verbena_cli>"
                                                       PROGRAMS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/programs"
                                                       GLOO_ALLREDUCE="$<TARGET_FILE:verbena_gloo_allreduce>"
                                                       MISTAKES="$<TARGET_FILE:verbena_mistakes>"
                                                       API_MISTAKES="$<TARGET_FILE:verbena_api_mistakes>"
                                                       RESEND="$<TARGET_FILE:verbena_resend>"
                                                       FAULTS_PAGE="${PROJECT_SOURCE_DIR}/docs/faults.md"
                                                       MPI_EXCHANGE="$<TARGET_FILE:verbena_mpi_exchange>")
add_dependencies(verbena_stock_tests verbena_cli verbena_gloo_allreduce verbena_mpi_exchange verbena_mistakes
                 verbena_api_mistakes verbena_resend)

# The tests build these themselves, with the options that they are about. This target is for the lint.
add_library(verbena_sample_programs OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/reused_buffer.cpp programs/ordinary.cpp)
verbena_configure_target(verbena_sample_programs)

add_subdirectory(injected)
add_subdirectory(rsocket)
add_subdirectory(verbs)
add_subdirectory(verdicts)
