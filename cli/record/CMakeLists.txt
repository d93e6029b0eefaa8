verbena_sources(verbena_cli capture.cpp ledger.cpp management.cpp output.cpp pcapng.cpp recording.cpp roce.cpp trace.cpp)
