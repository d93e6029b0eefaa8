verbena_sources(verbena_objects checker.cpp checker_failures.cpp checker_queues.cpp checker_requests.cpp
                checker_targets.cpp delays.cpp regions.cpp reporter.cpp snapshot.cpp)
