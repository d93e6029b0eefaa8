verbena_sources(verbena_cli census.cpp doors.cpp listing.cpp ps.cpp survey.cpp)
