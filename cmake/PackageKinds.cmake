# cpack reads this once for each kind of package. The archive has only the command, with the libraries that it needs.

if(CPACK_GENERATOR STREQUAL "TGZ")
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build)
  set(CPACK_INSTALL_CMAKE_PROJECTS ${build} verbena command / ${build} verbena dependencies /)
endif()
