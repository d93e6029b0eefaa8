# These need a hardware target, and most need a habit of the double. tests/guest.list gives them both, as
# do the tests below.
add_executable(verbena_adapter_tests)
verbena_configure_target(verbena_adapter_tests)
verbena_sources(verbena_adapter_tests connections.cpp fallback.cpp queue_pairs.cpp queue_sets.cpp requests.cpp)
target_link_libraries(verbena_adapter_tests PRIVATE verbena_test_support verbena_adapter_double verbena_objects)

function(verbena_test_over_drop_in name habits tests)
  add_test(NAME verbena_adapter_tests.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/over_drop_in.sh ${habits} $<TARGET_FILE:verbena_adapter_double>
                   $<TARGET_FILE_DIR:verbena_rdmacm> $<TARGET_FILE:${tests}> ${ARGN})
  set_tests_properties(verbena_adapter_tests.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

verbena_test_over_drop_in(habits mlx5,irdma,cxgb4,bnxt_re verbena_adapter_tests)
foreach(driver mlx5 irdma cxgb4 bnxt_re)
  verbena_test_over_drop_in(conformance_as_${driver} ${driver} verbena_conformance_tests)
  set_tests_properties(verbena_adapter_tests.conformance_as_${driver} PROPERTIES LABELS slow)
endforeach()
verbena_test_over_drop_in(one_inline_element one_inline_element verbena_adapter_tests --gtest_filter=Requests.*)
verbena_test_over_drop_in(unfenced_writes unfenced_writes verbena_adapter_tests --gtest_filter=Requests.*)
verbena_test_over_drop_in(conformance_with_unfenced_writes unfenced_writes verbena_conformance_tests
                          --gtest_filter=Transfers.*:Methods.*:Failures.*:Atomics.*)
verbena_test_over_drop_in(channels_with_unfenced_writes unfenced_writes verbena_message_tests --gtest_filter=*Requests.*)
