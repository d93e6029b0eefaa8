#pragma once

#include <cstdint>
#include <functional>

#include "verbena/base/error.hpp"

// What a queue pair's owner sets, and is told: the type of service, the states and the failures.
namespace verbena::software {

/// The state of a queue pair, in the words of the verbs.
enum class VerbsState : std::uint8_t { reset, init, ready_to_receive, ready_to_send, error };

const char* name_of(VerbsState state) noexcept;

/// Why a queue pair has failed by itself. Its asynchronous event and its line follow from this.
struct Failure {
  enum class Cause : std::uint8_t {
    own_request,      ///< A send or a receive, whose completion tells the program.
    refused_access,   ///< The peer used a key, a range or a right that it does not have.
    refused_request,  ///< The peer asked for something else that cannot be.
    queue_overflow,
    broken_link,
  };

  Cause cause;
  Error error;
  bool is_injected = false;  ///< By a fault of the peer's, and so no mistake of anybody's.
};

/// What may be posted. In the words of the verbs: RESET; INIT and RTR; RTS and ERR.
enum class Posts : std::uint8_t { none, receives, all };

/// What is fixed when a queue pair is made, beyond its queues.
struct Service {
  /// An unreliable connection drops a message that finds no receive, or no peer.
  bool is_reliable = true;
  // These run under the queue pair's lock as it enters the error state: before and after the flush.
  std::function<void(const Failure& failure)> on_failure{};
  std::function<void()> on_flushed{};
  /// The same, if the peer's first request finds it in RTR.
  std::function<void()> on_first_request{};
  /// Its link does the dropping, so it has `is_reliable` set.
  bool is_datagram = false;
};

}  // namespace verbena::software
