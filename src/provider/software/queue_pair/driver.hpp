#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "provider/software/queue_pair/device_thread.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software {

/// Decides which thread runs a connection's link, so that it always makes progress and nobody spins for it.
///
/// - Watched: the link is armed, and the background thread has its descriptor in epoll. This is the default.
/// - Polled: a thread that polls a completion queue has taken it over. The link is disarmed, and the
///   background thread only checks that the polls go on, which is the lease. If they stop, it is watched
///   again.
/// - Polled with sleepers: a waiting thread has armed the link and sleeps on its descriptor itself.
///
/// Traffic gives a connection a seat in its queues' polled sets, where the next poll finds it. It loses the
/// seat when it goes idle or when a queue is armed.
class Driver : public base::Reactor::Client {
 public:
  PostResult post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept;
  PostResult post_receives(const detail::ReceiveWr* chain) noexcept;
  void on_shared_receives_posted() noexcept;
  bool try_write(std::span<const std::byte> bytes, std::uint64_t address, std::uint32_t key) noexcept {
    const base::Held lock(lock_);
    return engine_->is_ready() && link_->try_write(bytes, address, key);
  }

  // For a completion queue that visits its polled set. They return whether the seat is kept.
  bool poll(PolledSet::Seat& seat, Outlet& outlet) noexcept {
    const base::Held lock(lock_);
    if (!steady_) [[unlikely]] {
      return poll_slowly(seat);
    }
    lease_renewed_.store(true, std::memory_order_relaxed);
    guard([&] { note_traffic(link_->poll(outlet)); });
    settle_unless_steady();
    return true;
  }
  bool stop_polling(PolledSet::Seat& seat) noexcept;

  /// Arms the link and fills in what to sleep on. Null if the background thread has the connection.
  std::shared_ptr<Driver> begin_sleep(pollfd& descriptor) noexcept;
  void end_sleep(const pollfd& descriptor) noexcept;

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 protected:
  // All of these need lock_.

  void install_engine(std::unique_ptr<Engine> engine) noexcept;
  void install_link(std::unique_ptr<Link> link);
  /// The link's data path starts, or stops for good.
  void start_running() noexcept;
  void stop_running() noexcept;
  /// Has the link destroyed once the current call into it has returned.
  void finish_link() noexcept;
  /// Brings arming, epoll and timers in line with the state. It follows every call into the link.
  [[gnu::noinline]] void settle() noexcept;
  void report_engine_failure();

  /// Runs `call`, which calls the link. An exception ends the connection.
  template <typename Call>
  void guard(Call&& call) noexcept {
    try {
      std::forward<Call>(call)();
    } catch (...) {
      abandon_link();
    }
  }

  virtual void on_engine_error(const Error& error) = 0;
  virtual void on_link_error(const Error& error) = 0;

  /// After this no completion queue refers to the connection. It must not be running; call it without lock_.
  void leave_polled_sets() noexcept;

  base::Reactor& reactor_ = device_thread();
  mutable base::BiasedLock<base::LockLevel::connection> lock_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Link> link_;

 private:
  void note_traffic(bool moved) noexcept {
    if (moved) {
      had_traffic_.store(true, std::memory_order_relaxed);
    }
  }
  void settle_unless_steady() noexcept {
    if (!steady_ || !engine_->is_ready()) [[unlikely]] {
      settle();
    }
  }
  [[gnu::noinline]] bool poll_slowly(PolledSet::Seat& seat) noexcept;
  [[gnu::noinline]] PostResult post_the_rest(const detail::SendWr* rest, std::uint32_t all) noexcept;
  [[gnu::noinline]] PostResult queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept;
  void serve_descriptor() noexcept;
  void take_seats() noexcept;
  void give_up_seats() noexcept;
  void start_lease() noexcept;
  void check_lease() noexcept;
  void trim_if_idle() noexcept;
  void arm_link();
  void update_epoll() noexcept;
  void drop_link() noexcept;
  [[gnu::cold]] void abandon_link() noexcept;

  base::ProcessStamp stamp_;
  bool steady_ = false;  // Running and polled, with no sleeper: nothing but the link needs attention.
  bool running_ = false;
  bool polled_ = false;
  bool seated_ = false;
  bool link_finished_ = false;
  bool failure_reported_ = false;
  bool lease_running_ = false;
  bool sleeper_watches_output_ = false;
  bool used_since_trim_check_ = false;
  bool trim_scheduled_ = false;
  std::uint32_t sleepers_ = 0;
  std::uint32_t epoll_events_ = 0;
  std::array<PolledSet::Seat, 2> seats_{};  // The second has no set if both queues report to one.

  // The lease is checked without the lock, since taking that would take its bias from the poller.
  std::atomic<bool> lease_renewed_ = false;
  std::atomic<bool> had_traffic_ = false;
  Deadline latest_traffic_;  // These two are the background thread's.
  std::uint32_t renewals_ = 0;
};

}  // namespace verbena::software
