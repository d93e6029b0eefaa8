# Programs as users wrote them for a release. If one stops building or running, mend the library: they are never
# edited, which SHA256SUMS holds them to. A later release adds programs of its own.

foreach(program request_reply one_sided socket_server)
  set(target verbena_compatibility_${program})
  add_executable(${target} ${program}.cpp)
  verbena_configure_target(${target})
  target_link_libraries(${target} PRIVATE verbena::verbena Threads::Threads)
  foreach(transport shm tcp)
    add_test(NAME Compatibility.${program}/${transport}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:${target}> ${transport})
  endforeach()
endforeach()

add_test(NAME Compatibility.programs_are_unchanged COMMAND sha256sum --check --strict SHA256SUMS
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
