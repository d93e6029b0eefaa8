#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "base/epoll.hpp"
#include "provider/software/device_core.hpp"
#include "provider/software/queues/bell.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software {

/// Tells which links of a completion queue have work, with no visit to each: shm links ring its bell, and the
/// sockets of tcp links are in its epoll set. So the whole queue changes hands in constant time.
class WaitSet final : public base::Reactor::Client {
 public:
  /// Who watches one of its two descriptors, besides any thread that polls or sleeps on the queue.
  struct alignas(2) Listeners {
    bool channel = false;
    bool device_thread = false;
  };

  /// What it calls on the device thread.
  struct Owner {
    std::function<void()> run_links;
    std::function<void()> on_tick;
  };

  /// `channel` is the epoll set behind the queue's channel, or null.
  WaitSet(base::Reactor& reactor, const base::Descriptor* channel, Owner owner)
      : channel_(channel), owner_(std::move(owner)), reactor_(reactor) {}

  /// Adds it to the device thread, and to the channel, with nobody listening.
  void open();
  void close() noexcept;

  [[nodiscard]] Bell& bell() noexcept { return bell_; }
  /// The bell's name, for a peer to ring.
  [[nodiscard]] Bell::Name give_out_bell() noexcept {
    has_given_out_bell_.store(true, std::memory_order_release);
    return bell_.name();
  }
  /// Bell::take(), with no system call if nobody can have rung.
  [[nodiscard]] std::span<const Bell::Token> take_rings(std::span<Bell::Token> storage) const noexcept {
    return has_given_out_bell_.load(std::memory_order_acquire) ? bell_.take(storage) : storage.first(0);
  }

  /// add_socket() does this when it is first needed.
  void open_sockets();
  [[nodiscard]] bool has_had_socket() const noexcept {
    return has_had_socket_.load(std::memory_order_acquire);
  }
  /// -1 until open_sockets().
  [[nodiscard]] int sockets() const noexcept { return sockets_number_.load(std::memory_order_acquire); }
  /// Needs the queue's lock. Returns false if something has run out.
  bool add_socket(int socket, Bell::Token token) noexcept;
  void remove_socket(int socket) noexcept { base::control_epoll(sockets_, EPOLL_CTL_DEL, socket); }
  [[nodiscard]] std::span<const epoll_event> ready_sockets(std::span<epoll_event> storage) const noexcept {
    return has_had_socket() ? base::take_events(sockets_, storage) : std::span<const epoll_event>();
  }

  /// Needs the queue's lock.
  void set_listeners(Listeners of_bell, Listeners of_sockets) noexcept;
  [[nodiscard]] Listeners bell_listeners() const noexcept { return bell_listeners_.load(); }
  [[nodiscard]] Listeners socket_listeners() const noexcept { return socket_listeners_.load(); }

  void set_tick() noexcept { reactor_.set_timer(*this, DeviceTimer::tick, base::next_tick(tuning::tick)); }

  void on_ready() override { owner_.run_links(); }
  void on_timer(base::Reactor::Timer /*timer*/) override { owner_.on_tick(); }

 private:
  void enrol(int descriptor);
  void hand_over(int descriptor, Listeners from, Listeners to) noexcept;

  const base::Descriptor* channel_;
  Owner owner_;
  base::Reactor& reactor_;
  Bell bell_;
  base::Descriptor sockets_;
  std::atomic<int> sockets_number_ = -1;
  std::atomic<bool> has_had_socket_ = false;
  std::atomic<bool> has_given_out_bell_ = false;
  std::atomic<Listeners> bell_listeners_{Listeners()};
  std::atomic<Listeners> socket_listeners_{Listeners()};
};

}  // namespace verbena::software
