# The installed files refer to each other by relative paths, so the tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_directory ${CMAKE_INSTALL_LIBDIR}/cmake/verbena)

install(DIRECTORY include/verbena TYPE INCLUDE)

# Exported apart, so that users of the shared library need none of the static library's dependencies.
install(TARGETS verbena EXPORT verbena-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS verbena_static EXPORT verbena-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT verbena-shared NAMESPACE verbena:: DESTINATION ${config_directory})
install(EXPORT verbena-static NAMESPACE verbena:: DESTINATION ${config_directory})

write_basic_package_version_file(verbena-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/verbena-config.cmake ${PROJECT_BINARY_DIR}/verbena-config-version.cmake
        DESTINATION ${config_directory})

file(RELATIVE_PATH includedir_from_libdir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/verbena.pc.in verbena.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/verbena.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET verbena_cli)
  install(TARGETS verbena_cli)
  cmake_path(SET drop_in NORMALIZE ${CMAKE_INSTALL_BINDIR}/../${VERBENA_DROP_IN_FOLDER})
  install(TARGETS verbena_ibverbs verbena_rdmacm LIBRARY DESTINATION ${drop_in})
  install(DIRECTORY ${PROJECT_BINARY_DIR}/${VERBENA_DROP_IN_FOLDER}/net DESTINATION ${drop_in})
  install(FILES src/dropin/valgrind.supp DESTINATION ${drop_in})
endif()
