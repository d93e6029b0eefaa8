# `cpack` in the build directory makes one .deb with the libraries, the headers and the command, and an archive of
# the command that can be unpacked anywhere.

set(CPACK_GENERATOR DEB)
if(TARGET verbena_cli)
  list(APPEND CPACK_GENERATOR TGZ)
endif()
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageKinds.cmake)
set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The verbena project")
set(CPACK_PACKAGE_DESCRIPTION
    "A C++20 library of verbs, endpoints and sockets. One program runs on an RDMA
adapter, between processes on one host, and across any TCP network.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Written here, since a generated list would also claim libibverbs and librdmacm for this package.
file(WRITE ${PROJECT_BINARY_DIR}/debian/shlibs
     "libverbena ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} verbena (>= ${PROJECT_VERSION})\n")
file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/shlibs ${PROJECT_BINARY_DIR}/debian/triggers)
# Loaded at run time: by the hardware transport, and by `verbena run --check` for its symbols.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, librdmacm1, ibverbs-providers, libdw1")
# For linking the static library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libisal-dev")

include(CPack)
