verbena_sources(verbena_objects gaps.cpp shuffled_schedule.cpp shuffler.cpp)
