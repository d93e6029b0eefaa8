#include "cm/event_queue.hpp"

#include <algorithm>

// Dropping a request closes its id, which comes back here. So events are destroyed outside the lock.

namespace verbena::detail {

std::optional<QueuedEvent> EventQueue::take() {
  const std::scoped_lock lock(mutex_);
  if (closed_) {
    throw Error(Errc::closed, "wait for a connection event", "the event channel is closed");
  }
  if (events_.empty()) {
    return std::nullopt;
  }
  QueuedEvent event = std::move(events_.front());
  events_.pop_front();
  --event.mailbox->queued_;
  if (events_.empty()) {
    ready_.clear();
  }
  return event;
}

void EventQueue::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  ready_.raise();
  while (!events_.empty()) {
    QueuedEvent dropped = std::move(events_.front());
    events_.pop_front();
    --dropped.mailbox->queued_;
    lock.unlock();
    dropped = {};
    lock.lock();
  }
}

void Mailbox::deliver(QueuedEvent event) {
  if (event.event.type == EventType::established) {
    established_.store(true, std::memory_order_release);
  }
  event.mailbox = shared_from_this();
  const std::scoped_lock lock(queue_->mutex_);
  if (closed_ || queue_->closed_) {
    return;
  }
  queue_->events_.push_back(std::move(event));
  ++queued_;
  if (queue_->events_.size() == 1) {
    queue_->ready_.raise();
  }
}

provider::EventHandler Mailbox::handler() {
  return [mailbox = shared_from_this()](provider::Event event) {
    mailbox->deliver({.event = std::move(event)});
  };
}

void Mailbox::close() noexcept {
  std::unique_lock lock(queue_->mutex_);
  closed_ = true;
  while (queued_ > 0) {
    auto& events = queue_->events_;
    const auto mine =
        std::ranges::find_if(events, [this](const auto& event) { return event.mailbox.get() == this; });
    QueuedEvent dropped = std::move(*mine);
    events.erase(mine);
    --queued_;
    if (events.empty() && !queue_->closed_) {
      queue_->ready_.clear();
    }
    lock.unlock();
    dropped = {};
    lock.lock();
  }
}

}  // namespace verbena::detail
