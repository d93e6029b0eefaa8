#include "provider/hardware/interrupts.hpp"

#include <array>

#include "base/epoll.hpp"
#include "base/scope_exit.hpp"
#include "provider/hardware/completion_queue.hpp"

namespace verbena::hardware {

Interrupts::Interrupts(ibv_context* context) {
  const base::OpeningScope scope;
  native_ = own(library().ibv_create_comp_channel(context), "create a completion channel");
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

InterruptSet::InterruptSet() : epoll_(base::open_epoll("create a completion channel")) {}

void InterruptSet::add(const std::shared_ptr<Interrupts>& interrupts) {
  const int descriptor = interrupts->descriptor();
  const std::scoped_lock lock(mutex_);
  const auto [place, is_new] = members_.try_emplace(descriptor, Member{.interrupts = interrupts});
  if (is_new) {
    base::ScopeExit undo([&] { members_.erase(descriptor); });
    base::add_to_epoll(epoll_, descriptor, EPOLLIN, {.fd = descriptor});
    undo.dismiss();
  }
  ++place->second.count;
}

void InterruptSet::remove(const Interrupts& interrupts) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto found = members_.find(interrupts.descriptor()); --found->second.count == 0) {
    base::control_epoll(epoll_, EPOLL_CTL_DEL, found->first);
    members_.erase(found);  // The caller has a reference.
  }
}

void InterruptSet::set_muted(const Interrupts& interrupts, bool is_muted) noexcept {
  // Even with no events epoll reports an error, but with EPOLLONESHOT only once.
  base::control_epoll(epoll_, EPOLL_CTL_MOD, interrupts.descriptor(), is_muted ? EPOLLONESHOT : EPOLLIN,
                      {.fd = interrupts.descriptor()});
}

bool InterruptSet::dispatch() noexcept {
  bool device_exists = true;
  std::array<epoll_event, 64> storage;
  for (const epoll_event& event : base::take_events(epoll_, storage)) {
    std::unique_lock lock(mutex_);
    const auto found = members_.find(int{event.data.fd});
    const std::shared_ptr<Interrupts> ready = found != members_.end() ? found->second.interrupts : nullptr;
    lock.unlock();
    if (ready && !ready->dispatch()) {
      set_muted(*ready, true);
      device_exists = false;
    }
  }
  return device_exists;
}

}  // namespace verbena::hardware
