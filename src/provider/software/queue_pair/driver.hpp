#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "provider/software/queue_pair/device_thread.hpp"
#include "provider/software/queue_pair/lease.hpp"
#include "provider/software/queue_pair/link.hpp"
#include "provider/software/queue_pair/poll_set.hpp"

namespace verbena::software {

/// Decides which thread runs a queue pair's link, so that it always makes progress and nobody spins for it.
class Driver : public base::Reactor::Client, public SharedReceiveQueue::Listener, protected LinkHost {
 public:
  PostResult post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept;
  PostResult post_receives(const detail::ReceiveWr* chain) noexcept;
  void on_shared_receives_posted() noexcept final;

  // For a completion queue that visits its poll set. They return whether the entry stays.
  bool poll(PollSet::Entry& entry, PollArray& array) noexcept {
    const base::Held lock(lock_);
    if (mode_ != Mode::polled) [[unlikely]] {
      return poll_slowly(entry);
    }
    lease_.begin_visit();
    guard([&] {
      if (link_->poll(array)) {
        lease_.is_withheld() ? on_traffic(true) : note_traffic(true);
      }
    });
    lease_.end_visit();
    settle_unless_polled();
    return true;
  }
  bool stop_polling(PollSet::Entry& entry) noexcept;

  /// Arms the link and fills in what to sleep on. Null if the background thread has the link.
  std::shared_ptr<Driver> begin_sleep(pollfd& descriptor) noexcept;
  void end_sleep(const pollfd& descriptor) noexcept;

  void on_ready() noexcept final;
  void on_timer(base::Reactor::Timer timer) noexcept final;

 protected:
  Driver(const provider::QueuePairSetup& setup, std::uint32_t number, Service service);

  // All of these need lock_.

  void install_link(std::unique_ptr<Link> link);
  /// The reactor goes on watching its socket.
  std::unique_ptr<Link> release_link() noexcept;
  /// Brings arming, epoll and timers in line with the state. It follows every call into the link.
  [[gnu::noinline]] void settle() noexcept;

  /// Runs `call`, which calls the link.
  template <typename Call>
  void guard(Call&& call) noexcept {
    try {
      std::forward<Call>(call)();
    } catch (...) {
      lose_link_to_exception();
    }
  }

  /// Called once for each link, at most.
  virtual void on_engine_failed() noexcept = 0;
  /// There is no link. This may set DeviceTimer::deadline, for on_link_overdue().
  virtual void wait_for_link() noexcept = 0;
  virtual void on_link_overdue() noexcept = 0;
  /// It must release the link.
  virtual void retire_lost_link(std::optional<Error> error) noexcept = 0;

  /// After this no completion queue refers to the driver. There is no link; call it without lock_.
  void leave_poll_sets() noexcept;

  mutable base::BiasedLock<base::LockLevel::queue_pair> lock_;
  std::unique_ptr<Link> link_;
  base::Reactor& reactor_ = device_thread();
  Engine engine_;

 private:
  enum class Mode : std::uint8_t {
    detached,
    lost,      ///< The link goes once the current call into it has returned.
    failed,    ///< The engine has. The background thread sees the link out.
    watched,   ///< The link is armed, and the background thread has its socket in epoll.
    listed,    ///< The same, and traffic has put it in the poll sets, where polls run it too.
    polled,    ///< A thread that polls has the lease, for as long as it goes on. The link is disarmed.
    slept_on,  ///< That thread has armed the link, and sleeps on its socket.
  };
  enum class Use : std::uint8_t { none, stale, recent };  // Since the latest check for trimming.

  Engine& engine() noexcept final { return engine_; }
  void wake_by(Deadline deadline) noexcept final;
  void set_watchdog(bool is_needed) noexcept final;
  void end_lease() noexcept final;
  void on_link_lost(std::optional<Error> error) noexcept final;

  void note_traffic(bool moved) noexcept {
    if (moved) {
      had_traffic_.store(true, std::memory_order_relaxed);
    }
  }
  void settle_unless_polled() noexcept {
    if (mode_ != Mode::polled || !engine_.is_ready()) [[unlikely]] {
      settle();
    }
  }
  /// A thread that only posts would otherwise have the peer report a stall,
  /// and lose both its lease and the bias of its lock.
  [[nodiscard]] bool is_poll_due() const noexcept {
    constexpr std::uint32_t posts_per_poll = 64;
    return posts_ % posts_per_poll == 0 && peer_reports_stalls_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_running() const noexcept { return mode_ >= Mode::watched && engine_.is_ready(); }
  [[nodiscard]] std::span<PollSet::Entry> entries() noexcept {
    return std::span(entries_).first(entries_[1].set == nullptr ? 1 : 2);
  }
  [[gnu::noinline]] bool poll_slowly(PollSet::Entry& entry) noexcept;
  [[gnu::noinline]] PostResult post_the_rest(const detail::SendWr* rest, std::uint32_t all) noexcept;
  [[gnu::noinline]] PostResult queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept;
  [[gnu::noinline]] PostResult queue_receives(const detail::ReceiveWr* chain) noexcept;
  [[gnu::cold]] void lose_link_to_exception() noexcept;
  [[gnu::noinline]] void on_traffic(bool moved) noexcept;
  void enter(Mode mode) noexcept;
  [[nodiscard]] bool is_awaited() const noexcept {
    return engine_.send_completions().is_awaited() || engine_.receive_completions().is_awaited();
  }
  void look_again() noexcept;
  void note_use() noexcept;
  void check_use() noexcept;
  void arm_link();
  void update_epoll() noexcept;

  // driver_lease.cpp
  void update_watchdog() noexcept;
  void start_lease_timer(Deadline now) noexcept;
  void start_watchdog() noexcept;
  void check_watchdog() noexcept;
  void check_lease() noexcept;
  void take_link_back(Mode mode, bool may_withhold) noexcept;
  void count_withheld_turn() noexcept;

  base::ProcessStamp stamp_;
  Mode mode_ = Mode::detached;
  Use use_ = Use::none;
  bool lease_timer_runs_ = false;
  bool link_needs_watchdog_ = false;
  std::uint32_t posts_ = 0;
  std::uint32_t sleepers_ = 0;
  std::uint32_t epoll_events_ = 0;
  short sleeper_events_ = 0;
  Deadline link_timer_ = Deadline::max();
  Deadline looking_since_;                   // When look_again() began with its current stream.
  std::array<PollSet::Entry, 2> entries_{};  // The second has no set if both queues report to one.
  std::optional<Error> loss_;

  // The background thread reads these without the lock.
  Lease lease_;
  std::atomic<bool> had_traffic_ = false;
  std::atomic<bool> watchdog_is_needed_ = false;
  std::atomic<bool> watchdog_runs_ = false;
  std::atomic<bool> peer_reports_stalls_ = false;
  std::atomic<std::uint32_t> lease_checks_ = 0;  // Since a thread last stayed away.

  // The background thread's own.
  Deadline latest_traffic_;
  std::uint32_t looks_to_skip_ = 0;
  std::uint32_t look_backoff_ = 0;
};

}  // namespace verbena::software
