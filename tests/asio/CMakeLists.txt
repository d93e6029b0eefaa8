verbena_test(verbena_asio_tests cancellation.cpp lifetimes.cpp messages.cpp requests.cpp sleeping.cpp)
# Asio 1.22 does not find standard coroutines in Clang by itself.
target_compile_definitions(verbena_asio_tests PRIVATE ASIO_HAS_CO_AWAIT=1 ASIO_HAS_STD_COROUTINE=1)

verbena_test(verbena_boost_asio_tests boost.cpp)
target_compile_definitions(verbena_boost_asio_tests PRIVATE VERBENA_BOOST_ASIO BOOST_ASIO_HAS_CO_AWAIT=1
                                                            BOOST_ASIO_HAS_STD_COROUTINE=1)
