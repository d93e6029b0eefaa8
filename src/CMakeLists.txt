find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Compiled once, for both the shared and the static library.
add_library(verbena_objects OBJECT)
verbena_configure_target(verbena_objects)
set_target_properties(verbena_objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                                 VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(verbena_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(verbena_objects PUBLIC Threads::Threads fmt::fmt ${CMAKE_DL_LIBS})

add_subdirectory(base)
add_subdirectory(verbs)
add_subdirectory(cm)
add_subdirectory(provider/hardware)
add_subdirectory(provider/software)

add_library(verbena SHARED)
add_library(verbena::verbena ALIAS verbena)
verbena_configure_target(verbena)
target_include_directories(verbena PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(verbena PRIVATE verbena_objects)
