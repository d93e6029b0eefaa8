#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"
#include "base/spinner.hpp"
#include "endpoints/group_queues.hpp"
#include "endpoints/reporter.hpp"
#include "verbena/endpoints/options.hpp"

namespace verbena::detail {

/// Runs a group's handlers one at a time: on a thread of its own or, if it is threadless, on whichever thread
/// calls progress() or blocks. Thread-safe. It holds no lock while a handler runs.
class EventLoop {
 public:
  using Task = std::function<void()>;

  /// `extra` ends each round of a threadless loop, and returns how much it did.
  EventLoop(const GroupOptions& options, std::function<std::size_t()> extra);

  [[nodiscard]] bool is_threadless() const noexcept { return threadless_.has_value(); }
  [[nodiscard]] std::chrono::milliseconds event_timeout() const noexcept { return event_timeout_; }
  [[nodiscard]] const Reporter& reporter() const noexcept { return reporter_; }
  /// Whether the caller is one of its threads, or inside one of its handlers.
  [[nodiscard]] bool is_inside() const noexcept;
  /// is_inside() for the loop of any group.
  [[nodiscard]] static bool is_inside_any() noexcept;
  /// Whether the caller is inside one of its handlers, so that no other can run.
  [[nodiscard]] bool is_in_round() const noexcept;

  /// Counts the connections that are on their way up. With none, the loop's thread sleeps without a timer.
  void begin_connecting() noexcept { ++connecting_; }
  void end_connecting() noexcept { --connecting_; }

  /// Runs `handler` in each round that finds `descriptor` readable. An exception from it is reported.
  void watch(int descriptor, Task handler);
  /// For a descriptor whose object is closed or gone, and which would stay readable for ever.
  void unwatch(int descriptor) noexcept;
  /// Runs `task` after those posted before it. Dropped after stop().
  void post(Task task);
  /// post() of tasks that have been kept ready, so that it needs no memory.
  void post_reserved(std::list<Task> tasks) noexcept;
  /// Has a threadless loop serve `queue`, until forget_queue().
  void add_queue(std::uint64_t key, const CompletionQueue& queue);
  void forget_queue(std::uint64_t key) noexcept;

  /// Starts the loop's own thread, if it is to have one and has none. The thread holds `keep_alive`.
  void start(std::shared_ptr<void> keep_alive);
  void start_thread(std::string name, Task body, const std::vector<unsigned>& cpus,
                    std::shared_ptr<void> keep_alive);
  /// Makes `last` the last task. Only the first call counts.
  void stop(Task last) noexcept;
  /// After stop(): waits for the last task and for every thread but the caller's.
  void join() noexcept;

  /// Runs `task` unless another thread is in a round, and lets none begin meanwhile. Returns whether it ran.
  bool run_between_rounds(const Task& task) noexcept;

  std::size_t progress();
  /// progress() that the application knows nothing of, and that therefore keeps its arming.
  void progress_for_library();
  /// Unless it `spins_here`, it returns false where it would spin, for the caller to do that.
  bool arm(bool spins_here);
  [[nodiscard]] int descriptor() const;

  /// Waits until `done`, which is tried again after each notify() and each round that did something.
  /// Returns false if the deadline came first. Throws Errc::invalid_state if the loop would wait for itself.
  bool wait_until(std::string_view operation, Deadline deadline, const std::function<bool()>& done);
  void notify() noexcept;

 private:
  class Inside;

  /// What only a threadless loop needs.
  struct Threadless {
    explicit Threadless(const base::Descriptor& inner);

    base::Descriptor epoll;  // The application's: the inner one, and `taken`.
    base::Signal taken;      // A blocking call has taken events that the application may be waiting for.
    base::Signal wakeup;     // Wakes the one blocking call that sleeps on the inner epoll.
    bool is_taken = false;
    bool has_sleeper = false;
    bool has_news = false;  // Something has happened since the last arm().
    // These need no lock of the loop's.
    GroupQueues queues;
    std::atomic<bool> is_armed = false;  // By the application, which has not called progress() since.
    std::mutex spinning;
    base::LoopSpinner spinner;
  };

  void require_threadless(std::string_view operation) const;
  void add_thread(std::string name, Task body, const std::vector<unsigned>& cpus,
                  std::shared_ptr<void> keep_alive);
  void run();
  std::size_t take_turn(Deadline deadline, bool is_blocked_call = false);
  std::size_t run_round() noexcept;
  std::size_t run_tasks() noexcept;
  bool take_news() noexcept;
  bool help(Deadline deadline);
  /// A round that the application knows nothing of may have taken what its loop was to wake for.
  void note_taken() noexcept;
  void sleep(std::uint64_t seen, Deadline deadline);
  void notify_locked() noexcept;

  const std::chrono::milliseconds event_timeout_;
  const Reporter reporter_;
  const std::function<std::size_t()> extra_;
  const base::Descriptor epoll_;
  const base::Signal tasks_ready_;
  std::atomic<std::size_t> connecting_ = 0;
  std::atomic<std::size_t> blocked_calls_ = 0;  // Those that run a threadless loop while they wait.
  std::atomic<bool> finished_ = false;          // The last task has begun.
  bool drained_ = false;  // And a round has found nothing since, so extra_ is never called again.

  std::mutex mutex_;  // Guards all down to threads_, and is the last lock that a group takes.
  std::condition_variable changed_;
  std::uint64_t generation_ = 0;  // Counts notifications, so that none is lost between a check and a sleep.
  std::optional<Threadless> threadless_;
  std::deque<Task> handlers_;  // The epoll set points at them.
  std::list<Task> tasks_;
  Task last_;
  std::list<Task> finish_{[this] {  // For stop(), which must work with no memory left.
    finished_ = true;
    last_();
  }};
  std::thread::id turn_holder_;  // Who is running a round.
  bool has_thread_ = false;
  bool stopping_ = false;
  std::vector<std::thread> threads_;

  std::mutex joining_;
};

}  // namespace verbena::detail
