#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "endpoints/protocol.hpp"
#include "endpoints/reporter.hpp"
#include "endpoints/tasks.hpp"
#include "endpoints/worker_queues.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"

namespace verbena::detail {

/// Delivers the completions, hooks and tasks of some of an active group's endpoints, one at a time.
///
/// The group's loop tells it of endpoints and events by commands. The routes are its own, so it takes no lock
/// to deliver a completion.
class CompletionWorker {
  struct PolledQueue;

 public:
  /// One endpoint. The loop fills in the first four, and leaves them alone once it has sent a command.
  struct Member {
    CompletionWorker* worker = nullptr;
    std::shared_ptr<ActiveEndpoint> endpoint{};  // Null after its last hook.
    std::weak_ptr<Protocol> protocol{};          // It may outlive the endpoint, to deliver in the background.
    WorkerQueues::Reservation reservation{};

    PolledQueue* source = nullptr;
    bool started = false;  // Until on_connected() or its end, completions are deferred.
    std::vector<WorkCompletion> deferred{};
  };

  CompletionWorker(const ActiveGroupOptions& options, const ActiveDispatcher::Tools& tools);

  [[nodiscard]] WorkerQueues& queues() noexcept { return queues_; }

  // For the group's loop.
  /// Routes the completions of a queue pair that has none yet.
  void attach(const std::shared_ptr<Member>& member, std::uint32_t queue_pair_number);
  void post_event(std::shared_ptr<Member> member, EventType event);
  /// Its endpoint has fallen back to another queue pair, and hears no more of this one, which is closed.
  void withdraw(std::shared_ptr<Member> member) {
    post_event(std::move(member), EventType::address_resolved);
  }
  /// No command follows.
  void finish() noexcept;

  /// The body of a completion thread. It returns once finish() has been called and all is delivered.
  void run();
  /// One round, for a threadless group; after finish(), all that is left. Returns 0 if there was no work.
  std::size_t progress();

  /// False in a threadless group, and once run() has returned.
  [[nodiscard]] bool has_thread() const noexcept { return has_thread_; }
  /// Wakes its thread, and returns whether that has answered the previous wake-up.
  bool is_responsive() noexcept;
  [[nodiscard]] bool is_this_thread() const noexcept { return thread_ == std::this_thread::get_id(); }
  /// For when the group or the process is ending, maybe inside a callback: gives each Protocol its
  /// completions, and keeps the others for their endpoints' last hooks. It runs no callback.
  void feed_protocols();

 private:
  /// A completion queue, as the worker sees it.
  struct PolledQueue {
    void count(std::uint32_t polled) noexcept {
      taken += polled;
      empty_polls += polled == 0 ? 1U : 0U;
    }

    WorkerQueues::Account* account = nullptr;
    std::unordered_map<std::uint32_t, std::shared_ptr<Member>> routes{};
    std::vector<WorkCompletion> unrouted{};  // They overtook the command that brings their route.
    std::uint64_t taken = 0;
    std::uint64_t empty_polls = 0;
    bool failed = false;
  };

  /// Tells when all that was in a queue at one moment has been taken, even if it is never empty again.
  class Drain {
   public:
    explicit Drain(const PolledQueue* source) noexcept;
    [[nodiscard]] bool is_done() const;

   private:
    const PolledQueue* source_;
    std::uint64_t taken_;
    std::uint64_t empty_polls_;
  };

  struct Command {
    std::shared_ptr<Member> member{};
    std::optional<EventType> event{};  // If empty, the member is to be attached.
    std::optional<std::promise<void>> number_is_free{};
  };

  /// An endpoint whose last hook waits for its completions.
  struct Departure {
    std::shared_ptr<Member> member;
    EventType event;
    Drain drain;
    bool closed = false;
  };

  void send(Command command);
  void wake() noexcept;
  void on_next_alarm(Deadline next) noexcept;
  std::size_t run_round();
  std::size_t run_commands();
  void add_route(Command& command);
  void take_event(const std::shared_ptr<Member>& member, EventType event);
  std::size_t deliver_batch(PolledQueue& source, PollResult polled);
  void deliver(Member& member, const WorkCompletion& completion);
  void deliver_deferred(Member& member);
  void fail_queue(PolledQueue& source, const Error& error);
  std::size_t advance_departures();
  void end(const Departure& departure);
  void idle();
  void sleep();
  [[nodiscard]] bool is_done() const noexcept { return finishing_ && departures_.empty(); }

  const Reporter reporter_;
  void (*const run_hook_)(Endpoint&, EventType) noexcept;
  const WaitMode wait_mode_;
  const std::optional<base::Signal> wakeup_;  // Empty in a threadless group.
  base::Descriptor timer_;                    // Only in a threadless group, whose loop it wakes for tasks.
  TaskAlarms alarms_{[this](Deadline next) { on_next_alarm(next); }};
  WorkerQueues queues_;
  std::atomic<std::thread::id> thread_;
  std::atomic<bool> has_thread_;

  std::mutex commands_mutex_;
  std::vector<Command> commands_;
  bool commands_have_ended_ = false;
  CompletionQueue first_queue_;  // The worker may be inside its wait().
  std::atomic<bool> has_commands_ = false;

  // The worker's own.
  std::deque<PolledQueue> polled_queues_;
  std::vector<Departure> departures_;
  std::vector<pollfd> watched_;
  std::array<WorkCompletion, 32> batch_{};
  std::span<const WorkCompletion> undelivered_;  // The rest of the batch, while a callback runs.
  PolledQueue* batch_queue_ = nullptr;
  bool finishing_ = false;
  bool in_progress_ = false;
};

}  // namespace verbena::detail
