# `cpack` in the build directory makes one .deb with the libraries, the headers and the command.

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The verbena project")
set(CPACK_PACKAGE_DESCRIPTION
    "A C++20 library of verbs, endpoints and sockets. One program runs on an RDMA
adapter, between processes on one host, and across any TCP network.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# Loaded at run time, and only the hardware transport needs them.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, librdmacm1, ibverbs-providers")
# For linking the static library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libisal-dev")

include(CPack)
