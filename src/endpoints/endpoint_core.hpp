#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "endpoints/greeting.hpp"
#include "endpoints/group_core.hpp"
#include "endpoints/protocol.hpp"
#include "endpoints/tasks.hpp"

namespace verbena::detail {

class CompletionWorker;

/// The state machine of one connection. Thread-safe.
///
/// Events and hooks run in the group's loop, while any thread may close. Whichever ends the connection first
/// records the cause; the last hook is then posted to the loop, so it comes after all others.
class EndpointCore final : public GroupMember, public std::enable_shared_from_this<EndpointCore> {
 public:
  /// What a connect and an accept have in common.
  struct Plan {
    ConnectionParameters parameters{};
    QueueSizes queue_sizes{};
    SetUpHandler set_up{};
    std::function<void(bool connected)> on_settled{};  // Runs once, in the loop, after the first hook.
  };

  static EndpointCore& of(const Endpoint& endpoint) noexcept { return *endpoint.core_; }
  static void run_hook(Endpoint& endpoint, EventType event) noexcept;

  /// Comes before the endpoint is shared with any other thread.
  void join(std::shared_ptr<GroupCore> group, const std::shared_ptr<Endpoint>& endpoint);
  /// Throws for an endpoint that no group made, or that a forked child inherited.
  [[nodiscard]] GroupCore& group() const;

  void start_connect(const Address& address, Deadline deadline, ConnectOptions options);
  /// Runs in the loop. If it returns false or throws, `on_settled` will not run.
  bool start_accept(const ConnectionEvent& request, Plan plan);
  bool finish_connect(Deadline deadline);
  /// Fails an attempt that is still going on.
  void give_up(Errc code, std::string_view cause);
  bool wait_for_disconnect(Deadline deadline);
  void handle(const ConnectionEvent& event) override;
  [[nodiscard]] std::shared_ptr<Endpoint> endpoint() const noexcept override { return endpoint_.lock(); }

  /// Comes before the endpoint is shared with any other thread.
  void set_protocol(std::weak_ptr<Protocol> protocol, GreetingLayout layout) noexcept {
    protocol_ = std::move(protocol);
    greeting_layout_ = layout;
  }
  [[nodiscard]] std::shared_ptr<Protocol> protocol() const noexcept { return protocol_.lock(); }
  /// Runs in the loop, during set-up.
  void set_worker(std::weak_ptr<CompletionWorker> worker) noexcept { worker_ = std::move(worker); }

  // endpoint_closing.cpp has these.
  void disconnect();
  void start_close() noexcept override;
  void finish_delivery(Ending ending) noexcept override;
  /// Unless something else went wrong first, `reason` becomes the endpoint's error.
  Errc end(Ending ending, const std::optional<Error>& reason) noexcept;
  Errc end(Ending ending) noexcept override { return end(ending, std::nullopt); }
  /// Whether the protocol has taken the connection over, to deliver the rest after a drop.
  [[nodiscard]] bool is_in_background() const noexcept { return is_in_background_; }
  [[nodiscard]] bool has_lost_connection() const noexcept {
    return ended_by_ != Errc::none && !is_in_background_;
  }
  /// Gives the protocol its completions from the group's queue, where no thread of the group will. It runs no
  /// callback. Returns false if a callback on another thread keeps them from it.
  bool feed_protocol() noexcept;
  /// The first error, as the protocol sees it.
  [[nodiscard]] std::optional<Error> error() const;

  // For the protocol: these neither wait nor call it.
  void disconnect_now(const std::optional<Error>& reason) noexcept;
  /// Closes without lingering. The rest follows in the loop.
  void abort(const Error& reason) noexcept;
  [[nodiscard]] std::optional<Error> reported_error() const;

  /// Null until set-up.
  [[nodiscard]] const EndpointQueues* queues() const noexcept {
    return published_.load(std::memory_order_acquire);
  }
  /// Throws where queues() is null.
  [[nodiscard]] const EndpointQueues& require_queues(std::string_view operation) const;
  /// What the data path says while queues() is null.
  [[nodiscard]] Errc refusal() const noexcept;
  PollResult poll(std::span<WorkCompletion> completions) const noexcept;
  /// In a threadless group, a hook that runs within it can end it with Errc::interrupted, by setting
  /// `is_over`.
  PollResult wait(std::span<WorkCompletion> completions, Timeout timeout, WaitMode mode,
                  const bool* is_over = nullptr) noexcept;

  void set_private_data(PrivateData private_data);
  [[nodiscard]] PrivateData peer_private_data() const;
  /// For the protocol, during set-up.
  void set_greeting(PrivateData greeting);
  /// For the protocol: all the private data that came with the peer's connect or accept.
  [[nodiscard]] PrivateData peer_greeting() const;
  /// Only an ActiveEndpoint has any.
  [[nodiscard]] EndpointTasks& tasks() noexcept { return tasks_; }
  [[nodiscard]] static bool needs_accept(const Endpoint& endpoint) noexcept {
    return endpoint.needs_accept();
  }
  [[nodiscard]] EndpointState state() const noexcept {
    return stamp_.is_inherited() ? EndpointState::closed : state_.load();
  }
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  [[nodiscard]] bool is_server_side() const noexcept { return server_side_; }
  [[nodiscard]] bool was_asked_to_disconnect() const noexcept { return asked_to_disconnect_; }
  /// The id, once it knows its peer. Throws Errc::not_connected before that.
  [[nodiscard]] ConnectionId resolved_id(std::string_view operation) const;

 private:
  /// The task that runs an endpoint's last hook. It is made in advance, and filled in at the end.
  struct LastHook {
    void operator()() const;

    std::shared_ptr<Endpoint> endpoint{};
    EventType event = EventType::disconnected;
    std::function<void(bool connected)> on_settled{};
  };

  [[nodiscard]] std::unique_lock<std::mutex> lock_state() const;
  void require_unused(std::string_view operation) const;
  [[nodiscard]] std::optional<Error> first_error() const;
  [[nodiscard]] ConnectionParameters parameters_with_greeting() const;
  void move_to(EndpointState next) noexcept;

  void react_to(const ConnectionEvent& event);
  void set_up();
  void run_set_up(Endpoint& endpoint);
  void publish(EndpointQueues queues);
  /// Empty handles until set-up.
  [[nodiscard]] const EndpointQueues& current_queues() const noexcept {
    const EndpointQueues* const made = queues();
    return made != nullptr ? *made : first_queues_;
  }
  void on_established(const ConnectionEvent& event);
  void on_device_event(const ConnectionEvent& event);
  void fail(const Error& error);
  void on_disconnected(const ConnectionEvent& event);
  /// Returns whether the caller may wait for the protocol.
  bool start_lingering(Protocol& protocol, const std::optional<Error>& reason) noexcept;
  void await_delivery(Protocol& protocol, Ending ending) noexcept;
  void leave_to_background(Protocol& protocol) noexcept;
  bool prepare_to_linger() noexcept;
  void defer_close(const std::optional<Error>& reason) noexcept;
  void await_last_completions(Protocol& protocol) const noexcept;
  Errc close_now(const std::optional<Error>& reason) noexcept;
  /// Null unless the connection has been up.
  [[nodiscard]] std::shared_ptr<Protocol> started_protocol() const noexcept;
  void conclude() noexcept;
  void wake_waiters() const noexcept;

  PollResult wait_on_shared_queue(const CompletionQueue& queue, std::span<WorkCompletion> completions,
                                  Timeout timeout, WaitMode mode) noexcept;
  PollResult wait_in_loop(std::span<WorkCompletion> completions, Timeout timeout, WaitMode mode,
                          const bool* is_over) noexcept;

  // The data path reads these, and takes no lock.
  std::atomic<const EndpointQueues*> published_ = nullptr;
  std::atomic<Errc> ended_by_ = Errc::none;  // Set once every request is in the completion queue.
  std::atomic<std::uint32_t> shared_queue_waiters_ = 0;
  EndpointQueues first_queues_;
  std::unique_ptr<EndpointQueues> fallback_queues_;

  // Set by join().
  std::shared_ptr<GroupCore> group_;
  std::weak_ptr<Endpoint> endpoint_;
  std::uint64_t key_ = 0;
  const base::ProcessStamp stamp_;

  std::weak_ptr<Protocol> protocol_;
  GreetingLayout greeting_layout_;
  EndpointTasks tasks_;
  std::weak_ptr<CompletionWorker> worker_;
  std::shared_ptr<CompletionWorker>
      background_worker_;  // It has the queue of a connection in the background.

  mutable std::mutex mutex_;  // Guards the rest. The atomics are also read without it.
  std::atomic<EndpointState> state_ = EndpointState::created;
  std::atomic<bool> server_side_ = false;
  std::atomic<bool> announced_ = false;  // `established` has been dispatched.
  std::atomic<bool> asked_to_disconnect_ = false;
  std::atomic<bool> was_connected_ = false;
  std::atomic<bool> is_close_deferred_ = false;  // It counts as closed, and its connection has yet to end.
  std::atomic<bool> is_in_background_ = false;
  bool setting_up_ = false;
  Errc cause_ = Errc::none;  // What ended_by_ will be.
  ConnectionId id_;
  std::string operation_;  // "connect to host:7471", for errors.
  Deadline deadline_;
  Plan plan_;
  std::list<EventLoop::Task> last_hook_{LastHook()};
  PrivateData greeting_;
  PrivateData peer_private_data_;  // Of its connect or accept, with any greeting.
  std::optional<PrivateData> rejection_;
  std::optional<Error> error_;
};

}  // namespace verbena::detail
