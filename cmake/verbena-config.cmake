# find_package(verbena) gives verbena::verbena, the shared library.
# find_package(verbena COMPONENTS static) adds verbena::static, which needs fmt's and ISA-L's development files.

include("${CMAKE_CURRENT_LIST_DIR}/verbena-shared.cmake")

foreach(verbena_component IN LISTS verbena_FIND_COMPONENTS)
  if(verbena_component STREQUAL "static")
    include(CMakeFindDependencyMacro)
    find_dependency(Threads)
    find_dependency(fmt)
    find_dependency(PkgConfig)
    pkg_check_modules(VERBENA_ISAL QUIET IMPORTED_TARGET libisal)
    if(NOT VERBENA_ISAL_FOUND)
      set(verbena_FOUND FALSE)
      set(verbena_NOT_FOUND_MESSAGE "verbena::static needs ISA-L, and pkg-config does not find libisal.")
      return()
    endif()
    include("${CMAKE_CURRENT_LIST_DIR}/verbena-static.cmake")
    set(verbena_static_FOUND TRUE)
  elseif(verbena_FIND_REQUIRED_${verbena_component})
    set(verbena_FOUND FALSE)
    set(verbena_NOT_FOUND_MESSAGE "verbena has no component \"${verbena_component}\": its only one is \"static\".")
  endif()
endforeach()
