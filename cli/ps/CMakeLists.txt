verbena_sources(verbena_cli census.cpp listing.cpp ps.cpp survey.cpp)
