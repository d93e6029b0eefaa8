#pragma once

#include <functional>

#include "bench/link.hpp"
#include "bench/measurement.hpp"

// The loops of the tests of verbs. A server posts its receives, calls `ready`, and returns at the end mark.

namespace verbena::cli {

using Ready = std::function<void()>;

/// Sends or writes, each answered by another.
Measurement measure_ping_pong(Link& link, Opcode opcode);
void serve_ping_pong(Link& link, Opcode opcode, const Ready& ready);

/// Reads or atomics, one at a time. serve_stream() is their server.
Measurement measure_round_trips(Link& link, Opcode opcode);

/// Writes, each answered by another, whose target spins on their last byte.
Measurement measure_polled_writes(Link& link, Opcode opcode);
void serve_polled_writes(Link& link, Opcode opcode, const Ready& ready);

/// Reads of a target that has just answered a message, or has long been idle, and makes no call.
Measurement measure_absent_reads(Link& link, Opcode opcode);
void serve_absent_reads(Link& link, Opcode opcode, const Ready& ready);

/// Sends, writes or reads, as many as the connection carries.
Measurement measure_stream(Link& link, Opcode opcode);
void serve_stream(Link& link, Opcode opcode, const Ready& ready);

}  // namespace verbena::cli
