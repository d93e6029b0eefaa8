#pragma once

#include <optional>

#include "verbena/base/timeout.hpp"
#include "verbena/verbs/device.hpp"

namespace verbena {

class CompletionQueue;

/// Where the armed completion queues of one device report that they have work. A shared handle; thread-safe.
///
/// The loop that misses nothing is: arm the queue, poll it until it is empty, then wait for an event.
class VERBENA_API CompletionChannel : public detail::Handle<provider::CompletionChannel> {
 public:
  /// An empty handle.
  CompletionChannel() noexcept = default;
  /// A new channel on `device`.
  explicit CompletionChannel(const Device& device);

  /// Takes one notification and returns the queue that raised it, or nothing when the time is up. There is
  /// nothing to acknowledge. Throws Errc::closed once the channel is closed.
  [[nodiscard]] std::optional<CompletionQueue> get_event(Timeout timeout) const;
  /// Readable while get_event() has something, for the caller's own poll or epoll. Do not read or close it.
  /// The peer or the kernel makes it readable directly. On `tcp`, a program that watches it may now and then
  /// get an event with no completion behind it, as the verbs allow.
  [[nodiscard]] int descriptor() const;
  /// The device that it belongs to.
  [[nodiscard]] Device device() const;

  /// Wakes every thread in get_event(), and fails later calls. Idempotent.
  void close() const noexcept;
};

}  // namespace verbena
