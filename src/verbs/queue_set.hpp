#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "base/queue_listener.hpp"
#include "verbena/verbs/completion_queue.hpp"

// What selectors, groups and the service need of the verbs beyond the public API.

namespace verbena::provider {
class QueueSet;
}

namespace verbena::verbs {

/// Lets one event loop serve the completion queues of many connections, on any devices. A round costs what
/// the busy queues cost, and the peer or the kernel wakes the loop with no thread between. Thread-safe.
///
/// A queue is in one set at a time. It can still be polled, and armed on a channel from
/// open_service_channel().
class QueueSet {
 public:
  /// `watch` has the loop wake whenever a descriptor is readable, for as long as the set lives. It is called
  /// from add(), and may throw.
  explicit QueueSet(std::function<void(int descriptor)> watch) : watch_(std::move(watch)) {}
  QueueSet(const QueueSet&) = delete;
  QueueSet& operator=(const QueueSet&) = delete;
  ~QueueSet();

  /// From now on `listener` hears of the queue's completions, also of those that it holds already. Both must
  /// live until remove(). Throws if something has run out.
  void add(const CompletionQueue& queue, base::QueueListener& listener);
  void remove(const CompletionQueue& queue) noexcept;

  /// Takes what has come to the queues, and tells their listeners. It ends an arm().
  void run() noexcept;
  /// Until the next run(), whatever comes either makes a descriptor readable or is told to its listener.
  void arm() noexcept;

 private:
  /// One device's part. Parts are only ever added, so the list is read with no lock.
  struct Part {
    Device device;
    std::shared_ptr<provider::QueueSet> set;
    std::unique_ptr<Part> next{};
  };

  [[nodiscard]] Part* find(const Device& device) const noexcept;

  const std::function<void(int)> watch_;
  std::mutex mutex_;  // For adding a part.
  std::unique_ptr<Part> parts_;
  std::atomic<Part*> first_ = nullptr;
};

/// The same for all handles of one queue, to look it up by.
const void* identity_of(const CompletionQueue& queue) noexcept;

/// A channel for the library's own thread, which only backs the application up. So it costs no descriptor for
/// each queue on the software device, and raises no event for what a thread in wait() or a QueueSet takes.
/// After a wait(), poll the queue until it is empty.
CompletionChannel open_service_channel(const Device& device);

}  // namespace verbena::verbs
