# Each layer of the C++ API under `--shuffle` and under each `--fault`.
verbena_test(verbena_workload_tests calls.cpp requests.cpp streams.cpp workloads.cpp SLOW *)
