find_package(rapidcheck REQUIRED)
verbena_test(verbena_iwarp_codec_tests INTERNAL known_answers.cpp properties.cpp LIBRARIES rapidcheck)
