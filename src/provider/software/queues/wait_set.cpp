#include "provider/software/queues/wait_set.hpp"

#include "base/scope_exit.hpp"

namespace verbena::software {

// Both watch it from the start, for no events, so that handing it over cannot fail.
void WaitSet::enrol(int descriptor) {
  reactor_.watch(*this, descriptor, 0);
  if (channel_ != nullptr) {
    base::add_to_epoll(*channel_, descriptor, 0, {.u64 = key()});
  }
}

void WaitSet::open() {
  reactor_.add_unowned(*this);
  base::ScopeExit undo([&] { close(); });
  enrol(bell_.descriptor());
  undo.dismiss();
}

void WaitSet::close() noexcept {
  set_listeners({}, {});
  reactor_.remove(*this);
}

void WaitSet::open_sockets() {
  base::Descriptor sockets = base::open_epoll("create an epoll set");
  enrol(sockets.get());
  sockets_ = std::move(sockets);
  sockets_number_.store(sockets_.get(), std::memory_order_release);
  hand_over(sockets_.get(), {}, socket_listeners_);
}

bool WaitSet::add_socket(int socket, Bell::Token token) noexcept try {
  if (!sockets_) {
    open_sockets();
  }
  has_had_socket_ = true;
  return base::control_epoll(sockets_, EPOLL_CTL_ADD, socket, EPOLLIN, {.u32 = token}) == 0;
} catch (const std::exception&) {
  return false;
}

void WaitSet::hand_over(int descriptor, Listeners from, Listeners to) noexcept {
  if (descriptor >= 0 && from.channel != to.channel) {
    base::control_epoll(*channel_, EPOLL_CTL_MOD, descriptor, to.channel ? EPOLLIN : 0U, {.u64 = key()});
  }
  if (descriptor >= 0 && from.device_thread != to.device_thread) {
    reactor_.change(*this, descriptor, to.device_thread ? EPOLLIN : 0U);
  }
}

void WaitSet::set_listeners(Listeners of_bell, Listeners of_sockets) noexcept {
  hand_over(bell_.descriptor(), bell_listeners_.exchange(of_bell), of_bell);
  hand_over(sockets(), socket_listeners_.exchange(of_sockets), of_sockets);
}

}  // namespace verbena::software
