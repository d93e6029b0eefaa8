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
verbena_example(send_receive)
verbena_example(read_write)
verbena_example(rpc)
verbena_example(key_value)

find_path(ASIO_INCLUDE_DIR asio.hpp)
if(ASIO_INCLUDE_DIR)
  verbena_example(coroutine_echo)
  target_include_directories(coroutine_echo SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
  # Asio 1.22 does not find standard coroutines in Clang by itself.
  target_compile_definitions(coroutine_echo PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)
else()
  message(STATUS "Standalone Asio was not found, so coroutine_echo is left out")
endif()
