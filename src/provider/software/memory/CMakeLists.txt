verbena_sources(verbena_objects allocator.cpp arena.cpp domain.cpp key_table.cpp)
