#pragma once

#include <cstdint>
#include <optional>

#include "verbena/verbs/completion_queue.hpp"

namespace verbena::detail {

/// How the application ends a connection whose data may still be on its way.
enum class Ending : std::uint8_t {
  close,  ///< The caller gets a result, so it may give up on a peer that has stalled.
  drop,   ///< A destructor cannot report a loss, so a stalled delivery goes on in the background.
};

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

  /// Accepts no more data, and calls EndpointCore::disconnect_now() once the rest is delivered, or the peer
  /// has gone.
  virtual void start_lingering() noexcept = 0;
  /// Makes what progress it can. True once lingering is over, or all that came before the connection ended
  /// has been taken.
  virtual bool has_finished() noexcept = 0;
  /// Whether lingering has made no progress for as long as a caller that ends it in this way waits.
  virtual bool has_stalled(Ending ending) noexcept = 0;
  /// Ends lingering, and disconnects with Errc::unconfirmed.
  virtual void give_up() noexcept = 0;
  /// Takes the connection over: it goes on lingering with no endpoint or group, and closes the id at the end.
  /// Returns false if lingering is over already.
  virtual bool continue_in_background() noexcept = 0;
  /// Whether the peer is known to have all that was accepted.
  virtual bool is_delivered() noexcept = 0;
  /// What has gone wrong, in the application's terms, given what the device says.
  virtual std::optional<Error> final_error(std::optional<Error> reported, bool has_ended) = 0;
};

}  // namespace verbena::detail
