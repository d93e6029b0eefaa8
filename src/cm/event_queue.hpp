#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/errors.hpp"
#include "base/signaled_list.hpp"
#include "provider/connection.hpp"

namespace verbena::detail {

class ConnectionState;
class EventSink;

/// An event as it was raised. The thread that takes it turns it into a ConnectionEvent, so a provider's
/// thread never runs an id's state machine, and never holds what could be the last reference to one.
struct QueuedEvent {
  provider::Event event{};
  std::vector<SocketAddress> looked_up{};      // The answer to a name look-up; `event` is then unused.
  std::shared_ptr<ConnectionState> request{};  // The new id of a `connect_request`.
  std::shared_ptr<EventSink> sink{};
  std::uint32_t attempt = 0;  // Which of a client's connections raised it; 0 for anything else.
};

/// What an EventChannel refers to. Thread-safe.
class EventQueue final : public provider::Object {
 public:
  EventQueue() { base::out_of_memory_error(); }

  /// Throws Errc::closed.
  std::optional<QueuedEvent> take();
  [[nodiscard]] int descriptor() const noexcept { return list_.descriptor(); }
  void close() noexcept;

 private:
  friend class EventSink;

  QueuedEvent extract(std::list<QueuedEvent>::iterator position) noexcept;

  std::mutex mutex_;
  base::SignaledList<QueuedEvent> list_;
};

/// One id's way into its queue. Thread-safe.
class EventSink : public std::enable_shared_from_this<EventSink> {
 public:
  EventSink(std::shared_ptr<EventQueue> queue, std::weak_ptr<ConnectionState> owner)
      : queue_(std::move(queue)), owner_(std::move(owner)) {}

  [[nodiscard]] const std::shared_ptr<EventQueue>& queue() const noexcept { return queue_; }
  [[nodiscard]] std::shared_ptr<ConnectionState> owner() const noexcept { return owner_.lock(); }
  /// Whether `established` has been raised, taken or not.
  [[nodiscard]] bool saw_established() const noexcept { return established_.load(std::memory_order_acquire); }
  /// The connection that raised it has been closed, and another takes its place.
  void forget_established() noexcept { established_.store(false, std::memory_order_release); }

  /// It needs memory only for more than a connection can have waiting: `established`, `queue_pair_error` and
  /// `disconnected`. So the end of a connection is reported even when there is none.
  void deliver(QueuedEvent event);
  [[nodiscard]] provider::EventHandler handler(std::uint32_t attempt = 0);
  /// Drops its queued events and all later ones.
  void close() noexcept;

 private:
  friend class EventQueue;

  static constexpr std::size_t reserved_places = 3;

  std::shared_ptr<EventQueue> queue_;
  std::weak_ptr<ConnectionState> owner_;
  std::atomic<bool> established_ = false;

  // Guarded by the queue's mutex.
  std::list<QueuedEvent> free_places_{reserved_places};
  std::size_t queued_ = 0;
  bool closed_ = false;
};

}  // namespace verbena::detail
