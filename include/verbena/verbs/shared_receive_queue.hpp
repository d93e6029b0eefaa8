#pragma once

#include <cstdint>

#include "verbena/base/timeout.hpp"
#include "verbena/verbs/post_methods.hpp"
#include "verbena/verbs/protection_domain.hpp"

namespace verbena {

/// How to make a SharedReceiveQueue, and what one was granted.
struct SharedReceiveQueueLimits {
  std::uint32_t receives = 1024;  ///< Slots in the queue.
  std::uint32_t elements = 1;     ///< Scatter/gather elements in a receive.
};

/// One pool of receives for many queue pairs of a domain. A receive is reported on the completion queue of
/// the queue pair that used it; those still posted when a queue pair fails stay for the others.
/// A shared handle; thread-safe.
class VERBENA_API SharedReceiveQueue : public detail::Handle<provider::SharedReceiveQueue> {
 public:
  /// An empty handle.
  SharedReceiveQueue() noexcept = default;
  /// A new queue in `domain`. Throws Errc::invalid_argument, naming the limit, if it asks for too much, and
  /// Errc::unsupported if the device has no such queues.
  explicit SharedReceiveQueue(const ProtectionDomain& domain, const SharedReceiveQueueLimits& limits = {});

  /// As QueuePair::post_receive().
  PostResult post_receive(Chain<ReceiveRequest> requests) const noexcept;
  /// As QueuePair::prepare_post_receive().
  [[nodiscard]] PostReceiveMethod prepare_post_receive(Chain<ReceiveRequest> requests) const;

  /// Asks for one event, when a message next leaves fewer than `level` receives posted.
  /// Throws Errc::invalid_argument for a level above the number of slots.
  void arm_low_water(std::uint32_t level) const;
  /// Takes the event, or returns false when the time is up. Throws Errc::closed once closed.
  [[nodiscard]] bool wait_for_low_water(Timeout timeout) const;
  /// Readable while wait_for_low_water() would not block. Do not read or close it.
  [[nodiscard]] int descriptor() const;

  /// What it was granted; at least what was asked for.
  [[nodiscard]] SharedReceiveQueueLimits limits() const;
  /// The domain that it belongs to.
  [[nodiscard]] ProtectionDomain protection_domain() const;

  /// Wakes every thread in wait_for_low_water(), and refuses new receives. Idempotent.
  void close() const noexcept;
};

}  // namespace verbena
