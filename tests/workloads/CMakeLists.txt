# Each layer of the C++ API under `--shuffle` and under each `--fault`.
verbena_test(verbena_workload_tests callbacks.cpp calls.cpp handlers.cpp listeners.cpp requests.cpp streams.cpp workloads.cpp SLOW Workloads.*)
