#include "provider/hardware/completion_channel.hpp"

#include "base/epoll.hpp"
#include "provider/device.hpp"
#include "provider/hardware/completion_queue.hpp"

namespace verbena::hardware {
namespace {

constexpr std::string_view creating_channel = "create a completion channel";

}  // namespace

Interrupts::Interrupts(ibv_context* context) {
  const base::OpeningScope scope;
  native_ = own(library().ibv_create_comp_channel(context), creating_channel);
  make_non_blocking(native_->fd);
}

bool Interrupts::dispatch() noexcept {
  const std::scoped_lock lock(mutex_);
  ibv_cq* native = nullptr;
  void* queue = nullptr;
  while (library().ibv_get_cq_event(native_.get(), &native, &queue) == 0) {
    library().ibv_ack_cq_events(native, 1);
    static_cast<CompletionQueue*>(queue)->on_interrupt();
  }
  return errno == EAGAIN;
}

void Interrupts::destroy(Native<ibv_cq> queue) noexcept {
  const std::scoped_lock lock(mutex_);
  queue.reset();
}

CompletionChannel::CompletionChannel(const std::shared_ptr<provider::Device>& adapter)
    : provider::CompletionChannel(adapter),
      interrupts_(std::make_shared<Interrupts>(adapter->native_handle())),
      either_(base::open_epoll(creating_channel)) {
  for (const int member : {interrupts_->native_handle()->fd, notified_.descriptor()}) {
    base::add_to_epoll(either_, member, EPOLLIN);
  }
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_event() {
  const bool device_exists = interrupts_->dispatch();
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
    if (deadline == Deadline() || !base::wait_readable(either_.get(), deadline)) {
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
