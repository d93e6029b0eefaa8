verbena_sources(verbena_objects call_table.cpp client.cpp client_core.cpp connection.cpp result.cpp server.cpp)
