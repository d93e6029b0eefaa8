#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "endpoints/reporter.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"

namespace verbena::detail {

/// Tells one completion thread which of its endpoints have a task that is due. Thread-safe.
class TaskAlarms {
 public:
  using Table = std::multimap<Deadline, EndpointTasks*>;

  /// `on_next` is given each new value of next(), under the lock.
  explicit TaskAlarms(std::function<void(Deadline)> on_next) noexcept : on_next_(std::move(on_next)) {}

  /// The earliest alarm, or `Deadline::max()`.
  [[nodiscard]] Deadline next() const noexcept { return next_.load(std::memory_order_relaxed); }
  /// For the completion thread. Returns how many endpoints it visited.
  std::size_t run_due(const Reporter& reporter) noexcept {
    return next() == Deadline::max() ? 0 : run_due_at(Clock::now(), reporter);
  }

  Table::iterator insert(Table::node_type alarm) noexcept;
  Table::node_type extract(Table::iterator alarm) noexcept;

 private:
  std::size_t run_due_at(Deadline now, const Reporter& reporter) noexcept;
  void publish_next() noexcept;

  const std::function<void(Deadline)> on_next_;
  std::atomic<Deadline> next_ = Deadline::max();
  std::mutex mutex_;  // It comes after an endpoint's.
  Table table_;
};

/// The tasks of one ActiveEndpoint. Thread-safe. No lock is held while a task runs or is destroyed.
///
/// It has at most one alarm, which is never later than its first task. A cancelled task leaves the alarm
/// alone.
class EndpointTasks {
 public:
  using Task = std::function<void()>;

  /// The result is empty after close().
  TaskId add(Deadline due, Task task);
  bool cancel(TaskId id) noexcept;
  /// Accepts no more.
  void close() noexcept;

  // For the thread that runs the endpoint's callbacks.

  /// Lets the tasks run. finish() must follow before either object goes.
  void start(TaskAlarms& alarms) noexcept;
  /// Runs what was due at `now`, and sets the alarm for the rest.
  void run_due(Deadline now, const Reporter& reporter) noexcept;
  /// Closes, runs what is due, and destroys the rest.
  void finish(const Reporter& reporter) noexcept;

 private:
  void set_alarm(Deadline due) noexcept;

  std::mutex mutex_;
  std::map<std::pair<Deadline, std::uint64_t>, Task> tasks_;
  std::uint64_t last_number_ = 0;
  bool is_closed_ = false;
  TaskAlarms* alarms_ = nullptr;
  // The alarm is in the one while it is set, and in the other while not. So setting it needs no memory.
  std::optional<TaskAlarms::Table::iterator> alarm_;
  TaskAlarms::Table::node_type spare_alarm_;
};

}  // namespace verbena::detail
