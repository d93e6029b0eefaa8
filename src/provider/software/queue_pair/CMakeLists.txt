verbena_sources(verbena_objects driver.cpp engine.cpp)
