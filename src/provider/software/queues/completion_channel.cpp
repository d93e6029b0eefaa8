#include "provider/software/queues/completion_channel.hpp"

namespace verbena::software {

void CompletionChannel::raise(Source& source) noexcept {
  const std::scoped_lock lock(mutex_);
  if (source.events_++ > 0) {
    return;
  }
  source.next_ = nullptr;
  *std::exchange(end_, &source.next_) = &source;
  if (first_ == &source) {
    ready_.raise();
  }
}

void CompletionChannel::unlink(Source** link) noexcept {
  Source& source = **link;
  source.events_ = 0;
  *link = source.next_;
  if (source.next_ == nullptr) {
    end_ = link;
  }
  if (first_ == nullptr) {
    ready_.clear();
  }
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_event() {
  const std::scoped_lock lock(mutex_);
  if (first_ == nullptr) {
    return nullptr;
  }
  // A queue that is being destroyed waits in forget(), so it can still be asked.
  auto queue = first_->queue_->weak_from_this().lock();
  if (--first_->events_ == 0) {
    unlink(&first_);
  }
  return queue;
}

void CompletionChannel::forget(Source& source) noexcept {
  const std::scoped_lock lock(mutex_);
  if (source.events_ == 0) {
    return;
  }
  Source** link = &first_;
  while (*link != &source) {
    link = &(*link)->next_;
  }
  unlink(link);
}

}  // namespace verbena::software
