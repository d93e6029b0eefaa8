verbena_sources(verbena_objects allocator.cpp arena.cpp backing.cpp domain.cpp exposure.cpp key_table.cpp registration.cpp
                shadow.cpp window.cpp)
