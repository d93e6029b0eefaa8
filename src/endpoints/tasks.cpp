#include "endpoints/tasks.hpp"

#include <algorithm>

#include "endpoints/endpoint_core.hpp"
#include "service/service.hpp"

namespace verbena {

TaskId ActiveEndpoint::add_task(Timeout delay, std::function<void()> task) {
  constexpr std::string_view operation = "add a task to an endpoint";
  detail::EndpointCore& core = detail::EndpointCore::of(*this);
  if (!task) {
    throw Error(Errc::invalid_argument, operation, "the task is empty");
  }
  if (core.state() == EndpointState::created) {
    throw Error(Errc::not_connected, operation, "it gets its thread when it connects",
                "call connect() or start_connect() first");
  }
  return core.is_inherited() ? TaskId() : core.tasks().add(delay.deadline(), std::move(task));
}

bool ActiveEndpoint::cancel_task(TaskId task) noexcept {
  detail::EndpointCore& core = detail::EndpointCore::of(*this);
  return !core.is_inherited() && core.tasks().cancel(task);
}

namespace detail {

TaskAlarms::Table::iterator TaskAlarms::insert(Table::node_type alarm) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto inserted = table_.insert(std::move(alarm));
  publish_next();
  return inserted;
}

TaskAlarms::Table::node_type TaskAlarms::extract(Table::iterator alarm) noexcept {
  const std::scoped_lock lock(mutex_);
  Table::node_type extracted = table_.extract(alarm);
  publish_next();
  return extracted;
}

void TaskAlarms::publish_next() noexcept {
  const Deadline first = table_.empty() ? Deadline::max() : table_.begin()->first;
  if (next_.exchange(first, std::memory_order_relaxed) != first) {
    on_next_(first);
  }
}

// What the tasks add falls due after `now`, so completions get their turn in between.
std::size_t TaskAlarms::run_due_at(Deadline now, const Reporter& reporter) noexcept {
  std::size_t visited = 0;
  for (; next() <= now; ++visited) {
    std::unique_lock lock(mutex_);
    if (table_.empty()) {
      break;  // Another thread is moving the alarm forward.
    }
    EndpointTasks& tasks = *table_.begin()->second;
    lock.unlock();
    tasks.run_due(now, reporter);
  }
  return visited;
}

TaskId EndpointTasks::add(Deadline due, Task task) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) {
    return {};
  }
  if (!alarm_ && !spare_alarm_) {
    TaskAlarms::Table one{{due, this}};
    spare_alarm_ = one.extract(one.begin());
  }
  TaskId id;
  id.due_ = std::max(due, Clock::now());
  id.number_ = ++last_number_;
  tasks_[{id.due_, id.number_}] = std::move(task);
  if (!alarm_ || id.due_ < (*alarm_)->first) {
    set_alarm(id.due_);
  }
  return id;
}

bool EndpointTasks::cancel(TaskId id) noexcept {
  std::unique_lock lock(mutex_);
  const auto cancelled = tasks_.extract({id.due_, id.number_});
  lock.unlock();
  return !cancelled.empty();
}

void EndpointTasks::close() noexcept {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
}

void EndpointTasks::set_alarm(Deadline due) noexcept {
  if (alarm_) {
    spare_alarm_ = alarms_->extract(*std::exchange(alarm_, std::nullopt));
  }
  if (alarms_ != nullptr && due != Deadline::max()) {
    spare_alarm_.key() = due;
    alarm_ = alarms_->insert(std::move(spare_alarm_));
  }
}

void EndpointTasks::start(TaskAlarms& alarms) noexcept {
  const std::scoped_lock lock(mutex_);
  alarms_ = &alarms;
  set_alarm(tasks_.empty() ? Deadline::max() : tasks_.begin()->first.first);
}

void EndpointTasks::run_due(Deadline now, const Reporter& reporter) noexcept {
  const auto first_due = [this] {
    return tasks_.empty() || service::is_exiting() ? Deadline::max() : tasks_.begin()->first.first;
  };
  std::unique_lock lock(mutex_);
  while (first_due() <= now) {
    auto next = tasks_.extract(tasks_.begin());
    lock.unlock();
    reporter.guard("run a task", next.mapped());
    next = {};
    lock.lock();
  }
  set_alarm(first_due());
}

void EndpointTasks::finish(const Reporter& reporter) noexcept {
  close();
  run_due(Clock::now(), reporter);
  std::unique_lock lock(mutex_);
  set_alarm(Deadline::max());
  alarms_ = nullptr;
  const auto never_due = std::exchange(tasks_, {});
  lock.unlock();
}

}  // namespace detail
}  // namespace verbena
