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
  cmake_path(SET drop_in NORMALIZE ${CMAKE_INSTALL_BINDIR}/../${VERBENA_DROP_IN_FOLDER})
  install(TARGETS verbena_cli RUNTIME_DEPENDENCY_SET of_command COMPONENT command)
  install(TARGETS verbena_ibverbs verbena_rdmacm LIBRARY DESTINATION ${drop_in} COMPONENT command)
  install(FILES src/dropin/valgrind.supp DESTINATION ${drop_in} COMPONENT command)

  # Making the page runs the command.
  if(NOT CMAKE_CROSSCOMPILING)
    add_custom_command(
      OUTPUT verbena.1
      COMMAND ${CMAKE_COMMAND} -DCOMMAND=$<TARGET_FILE:verbena_cli> -DPAGE=verbena.1 -P
              ${PROJECT_SOURCE_DIR}/cmake/ManualPage.cmake
      DEPENDS verbena_cli cmake/ManualPage.cmake)
    add_custom_target(verbena_manual_page ALL DEPENDS verbena.1)
    install(FILES ${PROJECT_BINARY_DIR}/verbena.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT command)
  endif()

  # Only the archive has these. They are in a folder that the programs under `verbena run` do not search.
  set_property(TARGET verbena_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${VERBENA_DROP_IN_FOLDER}/command)
  install(RUNTIME_DEPENDENCY_SET of_command PRE_INCLUDE_REGEXES "^lib(stdc|fmt|isal)" PRE_EXCLUDE_REGEXES ".*"
          LIBRARY DESTINATION ${drop_in}/command COMPONENT dependencies EXCLUDE_FROM_ALL)
endif()
