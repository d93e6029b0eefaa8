# This directory also builds alone, against an installed verbena.
cmake_minimum_required(VERSION 3.22)
project(verbena_examples LANGUAGES CXX)

if(NOT TARGET verbena::verbena)
  find_package(verbena REQUIRED)
endif()
find_package(Threads REQUIRED)

function(verbena_example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE verbena::verbena Threads::Threads)
  if(COMMAND verbena_configure_target)
    verbena_configure_target(${name})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${verbena_BINARY_DIR}/bin)
  endif()
endfunction()

verbena_example(hello)
verbena_example(selector_echo)
