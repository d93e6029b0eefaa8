#pragma once

#include <atomic>
#include <functional>
#include <span>

#include "base/epoll.hpp"
#include "provider/software/queues/bell.hpp"
#include "provider/software/queues/device_thread.hpp"

namespace verbena::software {

/// Tells which links of a completion queue have work, with no visit to each: shm links ring its bell, and the
/// sockets of tcp links are in its epoll set. So the whole queue changes hands in constant time.
class WaitSet final : public base::Reactor::Client {
 public:
  /// Who watches one of its two descriptors, besides any thread that polls or sleeps on the queue.
  enum class Listener : std::uint8_t { nobody, channel, device_thread };

  /// `channel` is the epoll set behind the queue's channel, or null. `run` runs the links that have work.
  WaitSet(const base::Descriptor* channel, std::function<void()> run)
      : channel_(channel), run_(std::move(run)) {}

  /// Adds it to the device thread, and to the channel, with nobody listening.
  void open();
  void close() noexcept;

  [[nodiscard]] Bell& bell() noexcept { return bell_; }

  /// -1 until there has been a socket.
  [[nodiscard]] int sockets() const noexcept { return sockets_number_.load(std::memory_order_acquire); }
  /// Needs the queue's lock. Returns false if something has run out.
  bool add_socket(int socket, Bell::Token token) noexcept;
  void remove_socket(int socket) noexcept { base::control_epoll(sockets_, EPOLL_CTL_DEL, socket); }
  [[nodiscard]] std::span<const epoll_event> ready_sockets(std::span<epoll_event> storage) const noexcept {
    return sockets() >= 0 ? base::take_events(sockets_, storage) : std::span<const epoll_event>();
  }

  /// Needs the queue's lock.
  void set_listeners(Listener of_bell, Listener of_sockets) noexcept;
  [[nodiscard]] Listener bell_listener() const noexcept { return bell_listener_.load(); }
  [[nodiscard]] Listener socket_listener() const noexcept { return socket_listener_.load(); }

  void on_ready() override { run_(); }

 private:
  void enrol(int descriptor);
  void hand_over(int descriptor, Listener from, Listener to) noexcept;

  const base::Descriptor* channel_;
  std::function<void()> run_;
  base::Reactor& reactor_ = device_thread();
  Bell bell_;
  base::Descriptor sockets_;
  std::atomic<int> sockets_number_ = -1;
  std::atomic<Listener> bell_listener_ = Listener::nobody;
  std::atomic<Listener> socket_listener_ = Listener::nobody;
};

}  // namespace verbena::software
