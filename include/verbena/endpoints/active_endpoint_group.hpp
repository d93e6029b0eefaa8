#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena {

namespace detail {
class CompletionWorker;
class WorkerPool;
class EndpointTasks;
}  // namespace detail

/// Names a task of an ActiveEndpoint. A plain value.
class TaskId {
 public:
  /// No task.
  TaskId() noexcept = default;
  /// Whether the task was accepted.
  explicit operator bool() const noexcept { return number_ != 0; }

 private:
  friend class detail::EndpointTasks;

  Deadline due_;
  std::uint64_t number_ = 0;
};

/// An Endpoint that is handed its completions. Thread-safe.
///
/// on_set_up() runs on the group's thread for connection events, and the rest on one of its completion
/// threads. They never overlap, and come in order: on_connected(), completions, then on_disconnected(),
/// exactly once and last. One that never comes up gets its flushed receives, then on_connect_failed().
///
/// The group keeps the endpoint alive from set-up until that last callback, and closes it just before.
class VERBENA_API ActiveEndpoint : public Endpoint {
 public:
  /// Runs `task` as one more callback of this endpoint: on its thread, after on_connected() and before its
  /// last hook. It never runs inside this call. Tasks run in the order in which they fall due, and an
  /// exception from one is reported. The task may be move-only.
  ///
  /// A task that is accepted runs once, even if the connection ends first. The result is empty if it is too
  /// late for that. Throws Errc::not_connected before the endpoint has been asked to connect.
  template <std::invocable Task>
  TaskId run_soon(Task task) {
    return run_after(Clock::duration::zero(), std::move(task));
  }
  /// run_soon() for a task that falls due after `delay`, or at a Deadline. If it is not due by the endpoint's
  /// last hook, it is destroyed and never runs.
  template <std::invocable Task>
  TaskId run_after(Timeout delay, Task task) {
    if constexpr (std::copy_constructible<Task>) {
      return add_task(delay, std::move(task));
    } else {
      return add_task(delay, [shared = std::make_shared<Task>(std::move(task))] { (*shared)(); });
    }
  }
  /// Destroys a task of this endpoint that has not begun to run. Returns whether there was one.
  bool cancel_task(TaskId task) noexcept;

 protected:
  /// Takes each completion, good or bad. An exception is reported, and costs no other completion.
  virtual void on_completion(const WorkCompletion& completion) = 0;

 private:
  friend class detail::CompletionWorker;

  TaskId add_task(Timeout delay, std::function<void()> task);
  [[nodiscard]] bool needs_accept() const noexcept override { return false; }

  using Endpoint::poll;
  using Endpoint::wait;
  using Endpoint::wait_for_completion;
};

/// How to make an ActiveEndpointGroup.
struct ActiveGroupOptions {
  /// As for any group. If it is threadless, progress() delivers the completions, and `threads`, `cpus` and
  /// `wait_mode` have no effect.
  GroupOptions group{};
  /// How many completion threads there are. A new endpoint goes to the one that has fewest.
  std::uint32_t threads = 1;
  /// If not empty, each completion thread is pinned to the next of these, round robin.
  std::vector<unsigned> cpus{};
  /// What a completion thread does when it has no work.
  WaitMode wait_mode = WaitMode::spin_then_sleep;
  /// The capacity of a thread's first completion queue on a device. When an endpoint's requests might not
  /// fit, the thread gets another queue, twice as large as its last.
  std::uint32_t queue_capacity = 16384;
};

namespace detail {

/// All of ActiveEndpointGroup that is not a template.
class VERBENA_API ActiveDispatcher {
 public:
  /// The group's protected calls.
  struct Tools {
    EndpointGroupBase* group;
    void (*run_hook)(Endpoint&, EventType) noexcept;
    std::function<CompletionChannel(const Device&)> completion_channel;
    std::function<void(std::string, std::function<void()>, const std::vector<unsigned>&)> start_thread;
  };

  ActiveDispatcher(const ActiveGroupOptions& options, const Tools& tools);

  [[nodiscard]] CompletionQueue reserve(Endpoint& endpoint, const Device& device,
                                        std::uint32_t capacity) const;
  [[nodiscard]] QueuePair attach(Endpoint& endpoint, const ConnectionId& id, const ProtectionDomain& domain,
                                 QueuePairOptions options) const;
  void dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) const;
  [[nodiscard]] std::size_t progress() const;
  void finish() const noexcept;

 private:
  std::shared_ptr<WorkerPool> pool_;
};

}  // namespace detail

/// An EndpointGroup whose endpoints share completion queues, and whose threads deliver each completion to the
/// ActiveEndpoint that it belongs to. A shared queue never overflows. Thread-safe.
///
/// A subclass may change the options in create_queue_pair(), and must then pass them on to this class's.
template <typename E>
class ActiveEndpointGroup : public EndpointGroup<E> {
  static_assert(std::derived_from<E, ActiveEndpoint>);

 public:
  /// Returns a new `E`.
  using Factory = typename EndpointGroup<E>::Factory;

  /// A group whose endpoints are default-constructed.
  ActiveEndpointGroup() : ActiveEndpointGroup(ActiveGroupOptions()) {}
  /// A group whose endpoints are default-constructed.
  explicit ActiveEndpointGroup(const ActiveGroupOptions& options)
      : ActiveEndpointGroup([] { return std::make_shared<E>(); }, options) {}
  /// A group whose endpoints come from `factory`. It starts the completion threads.
  /// Throws Errc::invalid_argument for no threads, no capacity, or a CPU that does not exist.
  explicit ActiveEndpointGroup(Factory factory, const ActiveGroupOptions& options = {})
      : EndpointGroup<E>(std::move(factory), options.group), dispatcher_(options, tools()) {}
  ActiveEndpointGroup(const ActiveEndpointGroup&) = delete;
  ActiveEndpointGroup& operator=(const ActiveEndpointGroup&) = delete;
  /// Closes the group.
  ~ActiveEndpointGroup() override { this->close_for_destruction(); }

 protected:
  /// Chooses a thread, and reserves room in one of its queues.
  QueueAssignment create_completion_queue(Endpoint& endpoint, const Device& device,
                                          std::uint32_t capacity) final {
    return {.queue = dispatcher_.reserve(endpoint, device, capacity), .use = QueueUse::dispatched};
  }
  /// Makes the queue pair on a queue that has room for `options`, and routes its completions.
  QueuePair create_queue_pair(Endpoint& endpoint, const ConnectionId& id, const ProtectionDomain& domain,
                              QueuePairOptions options) override {
    return dispatcher_.attach(endpoint, id, domain, std::move(options));
  }
  /// Passes the event to the endpoint's completion thread.
  void dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) override {
    dispatcher_.dispatch(endpoint, event);
  }
  /// Delivers completions.
  std::size_t on_progress() override { return dispatcher_.progress(); }
  /// Has the completion threads deliver what is left, and finish.
  void on_close() noexcept override { dispatcher_.finish(); }

 private:
  detail::ActiveDispatcher::Tools tools() {
    return {.group = this,
            .run_hook = &ActiveEndpointGroup::run_hook,
            .completion_channel = [this](const Device& device) { return this->completion_channel(device); },
            .start_thread =
                [this](std::string name, std::function<void()> body, const std::vector<unsigned>& cpus) {
                  this->start_thread(std::move(name), std::move(body), cpus);
                }};
  }

  detail::ActiveDispatcher dispatcher_;
};

/// Takes the type of endpoint from what a factory returns.
template <std::invocable Factory>
ActiveEndpointGroup(Factory, ActiveGroupOptions = {})
    -> ActiveEndpointGroup<typename std::invoke_result_t<Factory>::element_type>;

}  // namespace verbena
