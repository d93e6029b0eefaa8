verbena_sources(verbena_conformance_tests absent_peer.cpp atomics.cpp busy_polling.cpp completions.cpp failures.cpp
                interrupted_target.cpp queues.cpp receiver_not_ready.cpp shared_receives.cpp stopped_target.cpp
                transfers.cpp waking.cpp write_order.cpp)
