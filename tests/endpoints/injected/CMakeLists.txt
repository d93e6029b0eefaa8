# What only adapters do, handed straight to an endpoint's state machine or to a completion thread.
verbena_test(verbena_endpoint_event_tests INTERNAL injected_events_test.cpp worker_test.cpp)
