#include "cm/event_queue.hpp"

#include <algorithm>
#include <utility>

// Dropping a request closes its id, which comes back here. So events are destroyed outside the lock.

namespace verbena::detail {

QueuedEvent EventQueue::extract(std::list<QueuedEvent>::iterator position) noexcept {
  QueuedEvent event = std::exchange(*position, {});
  EventSink& sink = *event.sink;
  --sink.queued_;
  if (sink.free_places_.size() < EventSink::reserved_places) {
    sink.free_places_.splice(sink.free_places_.end(), events_, position);
  } else {
    events_.erase(position);
  }
  if (events_.empty() && !closed_) {
    ready_.clear();
  }
  return event;
}

std::optional<QueuedEvent> EventQueue::take() {
  const std::scoped_lock lock(mutex_);
  if (closed_) {
    throw Error(Errc::closed, "wait for a connection event", "the event channel is closed");
  }
  if (events_.empty()) {
    return std::nullopt;
  }
  return extract(events_.begin());
}

void EventQueue::close() noexcept {
  std::unique_lock lock(mutex_);
  closed_ = true;
  ready_.raise();
  while (!events_.empty()) {
    QueuedEvent dropped = extract(events_.begin());
    lock.unlock();
    dropped = {};
    lock.lock();
  }
}

void EventSink::deliver(QueuedEvent event) {
  if (event.event.type == EventType::established) {
    established_.store(true, std::memory_order_release);
  }
  event.sink = shared_from_this();
  const std::scoped_lock lock(queue_->mutex_);
  if (closed_ || queue_->closed_) {
    return;
  }
  if (free_places_.empty()) {
    free_places_.emplace_back();
  }
  free_places_.front() = std::move(event);
  queue_->events_.splice(queue_->events_.end(), free_places_, free_places_.begin());
  ++queued_;
  if (queue_->events_.size() == 1) {
    queue_->ready_.raise();
  }
}

provider::EventHandler EventSink::handler(std::uint32_t attempt) {
  return [sink = shared_from_this(), attempt](provider::Event event) {
    sink->deliver({.event = std::move(event), .attempt = attempt});
  };
}

void EventSink::close() noexcept {
  std::unique_lock lock(queue_->mutex_);
  closed_ = true;
  while (queued_ > 0) {
    QueuedEvent dropped = queue_->extract(std::ranges::find_if(
        queue_->events_, [this](const auto& event) { return event.sink.get() == this; }));
    lock.unlock();
    dropped = {};
    lock.lock();
  }
}

}  // namespace verbena::detail
