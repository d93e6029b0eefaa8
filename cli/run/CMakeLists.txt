verbena_sources(verbena_cli fault_options.cpp inbox.cpp job.cpp)
