# Tests of the project as a whole: its layers, its docs and its packages. The sanitizer presets leave out the
# label "project", and scripts/test leaves out "slow" unless it is given --all.

function(verbena_project_test script)
  cmake_parse_arguments(PARSE_ARGV 1 test "" PROCESSORS LABELS)
  set(name Project.${script})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "project;${test_LABELS}" TIMEOUT 900 SKIP_RETURN_CODE 77
                                          ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CMAKE_GENERATOR=Ninja")
  if(test_PROCESSORS)
    set_tests_properties(${name} PROPERTIES PROCESSORS ${test_PROCESSORS})
  endif()
endfunction()

verbena_project_test(includes_point_down)
verbena_project_test(manual_matches_the_code)
verbena_project_test(library_exports_only_its_api)
verbena_project_test(sockets_go_around_a_preload)
verbena_project_test(plugin_survives_dlclose)
verbena_project_test(summary_says_why_a_test_failed)
verbena_project_test(headers_compile_alone LABELS slow PROCESSORS 2)
verbena_project_test(code_in_docs_compiles LABELS slow PROCESSORS 2)
verbena_project_test(reference_builds_without_warnings LABELS slow)
verbena_project_test(fetch_content_builds_only_the_library LABELS slow PROCESSORS 2)
if(VERBENA_INSTALL)
  verbena_project_test(installed_tree_works_when_moved)
  verbena_project_test(archive_runs_with_only_the_c_library)
  verbena_project_test(examples_build_against_the_deb LABELS slow PROCESSORS 2)
endif()
