#pragma once

#include <optional>

#include "verbena/verbs/completion_queue.hpp"

namespace verbena::detail {

/// What runs on an endpoint and accepts data that it has yet to deliver, as a message channel does. The
/// endpoint lingers for it: the connection stays up after disconnect() or close() until the protocol ends it.
/// Thread-safe. No call waits, and the caller holds no lock.
class Protocol {
 public:
  Protocol() = default;
  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;
  virtual ~Protocol() = default;

  /// Adds its channel and context to the options of a queue that no event loop watches.
  virtual void watch_queue(const Device& device, CompletionQueueOptions& options) = 0;
  /// Takes a completion from a queue that the group polls, and runs no callback.
  virtual void take_completion(const WorkCompletion& completion) noexcept = 0;

  /// Accepts no more data, and calls EndpointCore::disconnect_now() once the rest is delivered or given up.
  virtual void start_lingering() noexcept = 0;
  /// Makes what progress it can. True once lingering is over, or all that came before the connection ended
  /// has been taken.
  virtual bool has_finished() noexcept = 0;
  /// Whether the peer is known to have all that was accepted.
  virtual bool is_delivered() noexcept = 0;
  /// What went wrong with a connection that has ended, given what the device says.
  virtual std::optional<Error> final_error(std::optional<Error> reported) = 0;
};

}  // namespace verbena::detail
