# A user's project that finds an installed verbena. The test supplies main.cpp.
cmake_minimum_required(VERSION 3.22)
project(installed LANGUAGES CXX)

find_package(verbena 0.1 REQUIRED)
if(TARGET fmt::fmt)
  message(FATAL_ERROR "Finding the shared library looked for the static library's dependencies")
endif()
find_package(verbena REQUIRED COMPONENTS static)

add_library(main OBJECT main.cpp)
target_link_libraries(main PRIVATE verbena::verbena)

add_executable(with_shared $<TARGET_OBJECTS:main>)
target_link_libraries(with_shared PRIVATE verbena::verbena)
add_executable(with_static $<TARGET_OBJECTS:main>)
target_link_libraries(with_static PRIVATE verbena::static)
