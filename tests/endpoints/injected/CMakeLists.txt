# Events that only adapters raise, handed straight to an endpoint's state machine.
verbena_test(verbena_endpoint_event_tests INTERNAL injected_events_test.cpp)
