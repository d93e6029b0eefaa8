find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(VERBENA_ISAL REQUIRED IMPORTED_TARGET libisal)
set(dependencies Threads::Threads fmt::fmt PkgConfig::VERBENA_ISAL ${CMAKE_DL_LIBS})

# Only the headers of rdma-core: its libraries are loaded at run time, where there are any.
pkg_check_modules(VERBENA_RDMA_CORE REQUIRED libibverbs librdmacm)

# Compiled once, for both libraries. Tests of the internals link these objects, and so see the headers in src/.
add_library(verbena_objects OBJECT)
verbena_configure_target(verbena_objects)
set_target_properties(verbena_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                                 VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(verbena_objects PRIVATE -fno-semantic-interposition ${VERBENA_LIBRARY_OPTIONS})
target_include_directories(verbena_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(verbena_objects SYSTEM PUBLIC ${VERBENA_RDMA_CORE_INCLUDE_DIRS})
target_link_libraries(verbena_objects PUBLIC ${dependencies})

add_subdirectory(base)
add_subdirectory(settings)
add_subdirectory(supervision)
add_subdirectory(verbs)
add_subdirectory(cm)
add_subdirectory(service)
add_subdirectory(sockets)
add_subdirectory(endpoints)
add_subdirectory(messages)
add_subdirectory(rpc)
add_subdirectory(provider/hardware)
add_subdirectory(provider/software)

function(verbena_add_library target type public_name)
  add_library(${target} ${type} $<TARGET_OBJECTS:verbena_objects>)
  add_library(verbena::${public_name} ALIAS ${target})
  verbena_configure_target(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME verbena EXPORT_NAME ${public_name})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ${dependencies})
endfunction()

verbena_add_library(verbena SHARED verbena)
verbena_add_library(verbena_static STATIC static)
# A minor release may add fields to structs, which keeps programs compiling but changes their layout.
set_target_properties(verbena PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Hidden visibility alone would still export the standard library's templates. The library is never unloaded,
# because its threads and fork handlers may outlive a dlclose().
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(verbena PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(verbena PROPERTIES LINK_DEPENDS ${exports})

if(VERBENA_BUILD_CLI OR VERBENA_BUILD_TESTS)
  add_subdirectory(dropin)
endif()
