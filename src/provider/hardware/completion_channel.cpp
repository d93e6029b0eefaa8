#include "provider/hardware/completion_channel.hpp"

#include "base/epoll.hpp"
#include "provider/device.hpp"
#include "provider/hardware/completion_queue.hpp"

namespace verbena::hardware {

CompletionChannel::CompletionChannel(const std::shared_ptr<provider::Device>& adapter)
    : provider::CompletionChannel(adapter),
      interrupts_(std::make_shared<Interrupts>(adapter->native_handle())) {
  sources_.add(interrupts_);
  base::add_to_epoll(sources_.epoll(), notified_.descriptor(), EPOLLIN, {.fd = -1});
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_event() {
  const bool device_exists = (!is_for_service() || sources_.dispatch()) && interrupts_->dispatch();
  const std::scoped_lock lock(mutex_);
  if (notified_.events.empty()) {
    if (!device_exists) {
      throw Error(Errc::device_failure, "wait for a completion event", "the device has been removed");
    }
    return nullptr;
  }
  auto queue = notified_.events.front().lock();
  notified_.events.pop_front();
  notified_.update();
  return queue;
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::get_event(Deadline deadline) {
  while (!is_closed()) {
    if (auto queue = take_event()) {
      return queue;
    }
    if (deadline == Deadline() || !base::wait_readable(descriptor(), deadline)) {
      break;
    }
  }
  return nullptr;
}

void CompletionChannel::close() noexcept {
  provider::CompletionChannel::close();
  const std::scoped_lock lock(mutex_);
  notified_.close();
}

void CompletionChannel::notify(std::weak_ptr<provider::CompletionQueue> queue) {
  const std::scoped_lock lock(mutex_);
  notified_.events.push_back(std::move(queue));
  notified_.announce();
}

}  // namespace verbena::hardware
