# The drop-in libraries go into every program under `verbena run`, which may have another release of libstdc++, fmt
# or ISA-L, on a machine that may have none. So they carry what they need of those, and show none of it. Whatever is
# not defined here, or has no static library, still comes from the shared one.

target_sources(verbena_ibverbs PRIVATE crc32c.cpp format.cpp)

include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ VERBENA_HAS_STATIC_LIBSTDCXX)
# A sanitizer must see the allocations. libgcc stays shared, since the C library unwinds a cancelled thread with it.
if(VERBENA_HAS_STATIC_LIBSTDCXX AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(verbena_ibverbs PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
