verbena_sources(verbena_objects causal_order.cpp driver.cpp driver_order.cpp driver_timer.cpp driver_waking.cpp engine.cpp
                engine_gate.cpp engine_local.cpp engine_path.cpp engine_schedule.cpp linger.cpp polling_queue.cpp
                queue_pair.cpp queue_pair_faults.cpp)
