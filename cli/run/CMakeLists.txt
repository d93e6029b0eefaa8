verbena_sources(verbena_cli inbox.cpp job.cpp)
