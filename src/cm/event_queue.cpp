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
    sink.free_places_.splice(sink.free_places_.end(), list_.events, position);
  } else {
    list_.events.erase(position);
  }
  list_.update();
  return event;
}

std::optional<QueuedEvent> EventQueue::take() {
  const std::scoped_lock lock(mutex_);
  if (list_.is_closed()) {
    throw Error(Errc::closed, "wait for a connection event", "the event channel is closed");
  }
  if (list_.events.empty()) {
    return std::nullopt;
  }
  return extract(list_.events.begin());
}

void EventQueue::close() noexcept {
  std::unique_lock lock(mutex_);
  list_.close();
  while (!list_.events.empty()) {
    QueuedEvent dropped = extract(list_.events.begin());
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
  if (closed_ || queue_->list_.is_closed()) {
    return;
  }
  if (free_places_.empty()) {
    free_places_.emplace_back();
  }
  free_places_.front() = std::move(event);
  queue_->list_.events.splice(queue_->list_.events.end(), free_places_, free_places_.begin());
  ++queued_;
  queue_->list_.update();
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
        queue_->list_.events, [this](const auto& event) { return event.sink.get() == this; }));
    lock.unlock();
    dropped = {};
    lock.lock();
  }
}

}  // namespace verbena::detail
