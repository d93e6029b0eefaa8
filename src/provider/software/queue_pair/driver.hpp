#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "provider/software/device_core.hpp"
#include "provider/software/queue_pair/causal_order.hpp"
#include "provider/software/queue_pair/link.hpp"
#include "provider/software/queue_pair/poll_set.hpp"

namespace verbena::software {

/// Decides which thread runs a queue pair's link, so that it always makes progress and nobody spins for it.
///
/// A thread that polls has the link to itself. Otherwise the link is armed: what completes something wakes
/// the thread that waits for that, and all else wakes the device thread. If the application stays away, a
/// peer that waits wakes the device thread after a fixed time, and one timer here backs that up.
class Driver : public base::Reactor::Client, public SharedReceiveQueue::Listener, protected LinkHost {
 public:
  /// A socket that a sleeper watches in the device thread's place, until end_watch().
  struct SocketWatch {
    std::shared_ptr<Driver> driver;
    int socket = -1;
  };

  PostResult post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept;
  PostResult post_receives(const detail::ReceiveWr* chain) noexcept;
  void on_shared_receives_posted() noexcept final;

  // For a completion queue that visits its listed queue pairs. They return whether the entry stays.

  bool poll(PollSet::Entry& entry, PollArray& array) noexcept {
    const base::Held lock(lock_);
    if (mode_ != Mode::polled) [[unlikely]] {
      return poll_slowly(entry);
    }
    guard([&] {
      if (link_->poll(array)) {
        note_traffic();
      }
    });
    was_visited_.store(true, std::memory_order_relaxed);
    settle_unless_polled();
    return true;
  }
  /// prepare_for_wait() follows, once the others have had this call.
  bool expect_wait(PollSet::Entry& entry) noexcept;
  /// The queue has been armed, or has a sleeper, which may offer to `watch` a socket.
  bool prepare_for_wait(PollSet::Entry& entry, SocketWatch* watch) noexcept;
  /// A sleeper has left.
  bool end_wait(PollSet::Entry& entry) noexcept;

  // For a completion queue that joins a QueueSet, or leaves it. They are called without lock_.
  void join_hub(const PollSet::Entry& entry, PollingQueue& hub);
  void leave_hub(const PollSet::Entry& entry) noexcept;

  // For a completion queue that has heard from the link.
  void on_ring(Waker::Kind kind) noexcept;
  void on_input() noexcept;
  void end_watch() noexcept;

  /// Comes before the program's post, with no lock held, if its queues keep causal order.
  void prepare_for_post() noexcept {
    if (order_ != nullptr && !stamp_.is_inherited()) {
      order_->prepare_for_post(*this, is_withholding_.load(std::memory_order_relaxed));
    }
  }

  // For CausalOrder.
  [[nodiscard]] std::uint32_t queue_pair_number() const noexcept { return engine_.number(); }
  [[nodiscard]] bool receives_through(const PollSet::Entry& entry) const noexcept {
    return &entry == entries_.data();
  }
  [[nodiscard]] bool sends_through(const PollSet::Entry& entry) const noexcept {
    return entry.queue != entries_[0].queue || entries_[1].queue == nullptr;
  }
  void take_receipts() noexcept;
  void send_receipt() noexcept;
  /// A link writes its receipt at the end of the turn in which it has delivered a message.
  void await_end_of_turn() const noexcept { const base::Held lock(lock_); }

  void on_ready() noexcept final;
  void on_timer(base::Reactor::Timer timer) noexcept final;

 protected:
  Driver(const provider::QueuePairSetup& setup, std::uint32_t number, Service service);

  // These two are called without lock_, and while there is no link.
  void join_poll_sets();
  void leave_poll_sets() noexcept;

  // All of these need lock_.

  void install_link(std::unique_ptr<Link> link);
  void stop_link(Link::Ending ending) noexcept;
  /// The reactor goes on watching its socket, if it has one.
  std::unique_ptr<Link> release_link() noexcept;
  /// Moves the link to unplugged_, where nothing runs it and nothing of it wakes anybody. With
  /// `silences`, the kernel also drops what comes for its socket, as if the host had vanished.
  void unplug(bool silences) noexcept;
  /// Undoes that, if it has been done. The link has yet to look at what has come.
  void plug_in() noexcept;
  /// Brings arming, epoll and timers in line with the state. It follows every call into the link.
  [[gnu::noinline]] void settle() noexcept;
  /// Has the device thread go on with what has been put off, at `deadline` or sooner.
  void resume_by(Deadline deadline) noexcept;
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
  /// No link is established. This may set DeviceTimer::deadline, for on_link_overdue().
  virtual void wait_for_link() noexcept = 0;
  virtual void on_link_overdue() noexcept = 0;
  /// It must release the link.
  virtual void retire_lost_link(std::optional<Error> error) noexcept = 0;

  mutable base::BiasedLock<base::LockLevel::queue_pair> lock_;
  std::unique_ptr<Link> link_;
  base::Reactor& reactor_;
  Engine engine_;
  bool is_established_ = false;  // There is a link, and its peer is there.
  bool was_established_ = false;
  std::unique_ptr<Link> unplugged_;

 private:
  enum class Mode : std::uint8_t {
    detached,
    lost,    ///< The link goes once the current call into it has returned.
    failed,  ///< The engine has. The device thread sees the link out.
    armed,   ///< Work wakes somebody.
    polled,  ///< A thread that polls has the link, for as long as it goes on.
  };
  /// How the threads of its completion queues come to run it.
  enum class Place : std::uint8_t {
    unlisted,  ///< They do not, unless they wait. The device thread runs it, and lists it if there is
               ///< traffic.
    listed,    ///< Each poll visits it.
    parked,    ///< It has made way for others, and tells their wait sets when it has work.
  };
  /// What the timer is set for.
  enum class Pace : std::uint8_t { stopped, trimming, ticking };

  /// An entry's counterpart in the hub of a QueueSet.
  struct Twin {
    PollSet::Entry entry{};
    std::atomic<bool> is_active = false;
  };

  // The bits of `traffic_`: who has yet to hear that there has been some.
  static constexpr std::uint8_t since_tick = 1;
  static constexpr std::uint8_t since_wait = 2;

  Engine& engine() noexcept final { return engine_; }
  void wake_by(Deadline deadline) noexcept final;
  void set_work_in_hand(bool has_some) noexcept final;
  CompletionChannel::Consuming begin_input() noexcept final;
  void note_input(Input input) noexcept final;
  void set_established(bool is_established) noexcept final { is_established_ = is_established; }
  void on_link_lost(std::optional<Error> error) noexcept final;

  void note_traffic() noexcept { traffic_.store(since_tick | since_wait, std::memory_order_relaxed); }
  void settle_unless_polled() noexcept {
    if (mode_ != Mode::polled || !engine_.is_ready()) [[unlikely]] {
      settle();
    }
  }
  [[nodiscard]] bool is_running() const noexcept { return mode_ >= Mode::armed && engine_.is_ready(); }
  [[nodiscard]] std::span<PollSet::Entry> entries() noexcept {
    return std::span(entries_).first(entries_[1].queue == nullptr ? 1 : 2);
  }
  [[nodiscard]] PollSet::Entry& entry_of(Waker::Kind kind) noexcept {
    return kind == Waker::Kind::message ? entries_[0] : entries().back();
  }
  [[nodiscard]] Twin& twin_of(const PollSet::Entry& entry) noexcept {
    return twins_[&entry == entries_.data() ? 0 : 1];
  }
  /// The entry through which the threads of that queue hear of the link: its twin, if it has one.
  [[nodiscard]] PollSet::Entry& heard_as(PollSet::Entry& entry) noexcept {
    return twin_of(entry).is_active ? twin_of(entry).entry : entry;
  }

  // driver.cpp: running the link.
  [[gnu::noinline]] bool poll_slowly(PollSet::Entry& entry) noexcept;
  [[gnu::noinline]] PostResult post_the_rest(const detail::SendWr* rest, std::uint32_t all) noexcept;
  [[gnu::noinline]] PostResult queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept;
  [[gnu::noinline]] PostResult queue_receives(const detail::ReceiveWr* chain) noexcept;
  [[gnu::cold]] void lose_link_to_exception() noexcept;
  void run_for_application() noexcept;
  bool serve_in_background() noexcept;
  void look_again() noexcept;
  void on_traffic(bool moved) noexcept;
  void enter(Mode mode) noexcept;
  bool stays_linked(PollSet::Entry& entry) noexcept { return entry.linked = place_ == Place::listed; }

  // driver_waking.cpp: whom an armed link wakes.
  [[nodiscard]] std::uint32_t most_listed() noexcept;
  [[nodiscard]] bool may_be_polled() noexcept;
  void switch_twin(Twin& twin, bool is_active) noexcept;
  void move_to(Place place) noexcept;
  [[nodiscard]] Waker waker_for(Waker::Kind kind) noexcept;
  void arm_link();
  void route_socket() noexcept;
  void leave_wait_set() noexcept;
  void account_for_input() noexcept;

  // driver_order.cpp
  /// Returns whether it is a member now.
  bool set_membership(DriverSet& set, bool is_member) noexcept;
  void update_owing() noexcept;
  void set_withholding(bool is_withholding) noexcept;

  // driver_timer.cpp
  [[nodiscard]] bool needs_ticks() const noexcept;
  void keep_ticking() noexcept;
  void set_tick(Clock::duration period) noexcept;
  void hurry_tick() noexcept;
  void on_tick() noexcept;
  void tick_again() noexcept;
  void take_link_back() noexcept;
  void plan_trimming() noexcept;
  void rest() noexcept;

  base::ProcessStamp stamp_;
  Mode mode_ = Mode::detached;
  Place place_ = Place::unlisted;
  Pace pace_ = Pace::stopped;
  std::uint32_t waits_in_vain_ = 0;
  Deadline link_timer_ = Deadline::max();
  Deadline resume_timer_ = Deadline::max();
  std::array<PollSet::Entry, 2> entries_{};  // For receives, and for sends if those report to another queue.
  std::array<Twin, 2> twins_{};
  std::optional<Error> loss_;

  CausalOrder* order_ = nullptr;  // That of the queue for sends, if it has one.
  bool is_owing_ = false;         // These two say whether it is in the sets of that name.
  std::atomic<bool> is_withholding_ = false;

  /// Of a link whose work comes through its socket.
  struct SocketState {
    std::uint32_t device_events = 0;  // What the device thread watches it for.
    std::uint32_t sleepers = 0;
    bool is_in_wait_set = false;
    bool has_had_message = false;
    std::uint32_t messages_to_go = 0;  // Until one-sided requests no longer keep it from the application.
    std::uint32_t kept_waiting = 0;    // One-sided requests in a row that a poller has been slow to find.
    Deadline shared_until{};           // There have been too many, so the device thread watches too.
  };
  SocketState socket_;

  // The timer reads these without the lock, since taking that would take its bias from a poller.
  std::atomic<bool> was_visited_ = false;
  std::atomic<std::uint8_t> traffic_ = 0;
  std::atomic<bool> has_work_in_hand_ = false;
  std::atomic<bool> is_tick_short_ = false;

  // The device thread's own.
  Deadline latest_traffic_;
  bool was_quiet_ = false;  // At the latest tick.
};

}  // namespace verbena::software
