#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.hpp"
#include "rpc/call_table.hpp"
#include "rpc/client_channel.hpp"
#include "rpc/reply_store.hpp"
#include "verbena/rpc/client.hpp"

namespace verbena::detail {

/// An RpcClient's state, under one lock.
///
/// Any thread sends. One at a time is the *driver*, which waits on the connection and settles every call
/// whose answer it finds. That is one of the threads that are blocked in the client, so a lone caller takes
/// its own reply. The others are parked, and the driver wakes one of them as it leaves. Where nobody is
/// blocked, the client's own thread drives. That thread alone runs callbacks, closes a connection and dials.
class RpcClientCore final : public std::enable_shared_from_this<RpcClientCore>, rpc::ClientChannel::Owner {
 public:
  /// What a call is to send. `loan` is null if it lends nothing, and is moved from once the call has started.
  struct Request {
    std::uint32_t method = 0;
    std::span<const std::byte> bytes{};
    Buffer* loan = nullptr;
    Timeout timeout;
  };

  RpcClientCore(Address address, RpcClientOptions options);
  RpcClientCore(const RpcClientCore&) = delete;
  RpcClientCore& operator=(const RpcClientCore&) = delete;
  ~RpcClientCore() override;

  /// Starts the thread, and waits for the first connection.
  void open(Deadline deadline);
  void reconnect(Deadline deadline);
  void close() noexcept;

  RpcResult call(const Request& request);
  RpcTicket start_call(const Request& request, RpcClient::Callback callback);
  bool cancel(std::uint64_t id) noexcept;
  RpcTransferResult transfer(const SendRequest& request, Deadline deadline);

  [[nodiscard]] EndpointGroupBase& group() noexcept { return group_; }
  /// The latest connection that came up.
  [[nodiscard]] std::shared_ptr<const Endpoint> endpoint();

 private:
  using Call = rpc::CallTable::Call;
  using Stage = rpc::CallTable::Stage;

  enum class Link : std::uint8_t {
    awaited,  // A connection is being made, or will be.
    up,
    ending,  // The client's thread is to close it, once its driver has left.
    gone,    // There is none, and none will be made unless the application asks.
  };

  /// The buffer of a call that has ended here, but that the server has yet to answer.
  struct OverdueLoan {
    std::uint64_t id = 0;
    Buffer buffer;
  };

  [[nodiscard]] bool is_own_thread() const noexcept { return std::this_thread::get_id() == thread_id_; }

  // client_core.cpp: calls, and the threads that wait for them. These need the lock.
  Call& prepare(const Request& request);
  void launch(Call& call, const Request& request) noexcept;
  /// False if the call has to wait for the connection.
  bool try_send(Call& call) noexcept;
  void send_unsent() noexcept;
  void take_answer(std::span<const std::byte> message) noexcept;
  void settle(Call& call, RpcStatus status, bool may_have_run, RpcBytes bytes) noexcept;
  /// Ends a call that has no answer.
  void give_up(Call& call, RpcStatus status) noexcept;
  [[nodiscard]] std::string reason_for(const Call& call, RpcStatus status) const;
  /// Drives or parks until `is_done`. Returns false if the deadline came first. It waits once before it reads
  /// the clock.
  template <typename Condition>
  bool await(rpc::Waiter& waiter, Deadline deadline, const Condition& is_done) noexcept;
  [[nodiscard]] bool can_drive() const noexcept { return link_ == Link::up && driver_ == nullptr; }
  void drive(rpc::Waiter& waiter, Deadline until) noexcept;
  /// Sees to it that somebody drives, if that is needed.
  void pass_on() noexcept;
  void wake(rpc::Waiter& waiter) noexcept;
  void announce_progress() noexcept;
  /// Ends a read or write that has started, and has run out of time or lost its connection.
  RpcTransferResult take_memory_back(const SendRequest& request, const rpc::ClientChannel& channel) noexcept;
  void end_link(const std::optional<Error>& fault = std::nullopt) noexcept;

  // client_thread.cpp: the client's thread, and the life of its connections.
  void run() noexcept;
  [[nodiscard]] bool is_thread_to_drive() noexcept;
  void plan_for_late_answers() noexcept;
  void attend_by(Deadline time) noexcept;
  void attend(Deadline now) noexcept;
  void run_callbacks() noexcept;
  /// Dials now, unless there is a connection, and waits for one. Returns why none came.
  [[nodiscard]] std::optional<Error> await_link(Deadline deadline);
  void dial() noexcept;
  void hang_up() noexcept;
  void plan_next_link(const Error& cause) noexcept;
  // These take the lock.
  void on_connected(std::shared_ptr<rpc::ClientChannel> channel) override;
  void on_connect_failed(const Error& error) override;
  void on_disconnected() override;

  const Address address_;
  const RpcClientOptions options_;
  const base::ProcessStamp stamp_;
  std::atomic<std::thread::id> thread_id_;

  rpc::Lock lock_;
  rpc::CallTable calls_;
  std::uint32_t callbacks_ = 0;  // The calls that have one.
  std::uint32_t abandoned_ = 0;  // Those that have ended here, but that the server has yet to answer.
  std::vector<OverdueLoan> overdue_loans_;
  RpcReplyStore replies_;

  rpc::Waiter* driver_ = nullptr;   // Set only while it has let go of the lock.
  rpc::Waiter* blocked_ = nullptr;  // The application's threads, the latest first.
  rpc::Waiter own_waiter_;
  // The thread goes on driving until the next blocking call: for the next callback, or for late answers.
  bool expects_answers_ = false;

  Link link_ = Link::gone;
  bool is_closed_ = false;
  std::shared_ptr<rpc::ClientChannel> channel_;
  std::optional<Error> fault_;         // Why this side is ending the connection.
  std::optional<Error> last_failure_;  // Why there is none.
  std::optional<Error> dial_failure_;  // Of the latest attempt that await_link() has seen fail.
  std::uint64_t links_made_ = 0;

  Deadline next_duty_ =
      Deadline::max();  // No later than the two below, or any deadline of a callback's call.
  Deadline next_dial_ = Deadline::max();
  Deadline next_trim_ = Deadline::max();
  Clock::duration dial_timeout_{};
  Clock::duration pause_{};
  std::minstd_rand jitter_{std::random_device()()};

  std::shared_ptr<rpc::ClientChannel> attempt_;  // The thread's own.
  std::mutex join_mutex_;
  std::thread thread_;
  EndpointGroup<rpc::ClientChannel> group_;
};

template <typename Condition>
bool RpcClientCore::await(rpc::Waiter& waiter, Deadline deadline, const Condition& is_done) noexcept {
  waiter.next = std::exchange(blocked_, &waiter);
  bool is_in_time = true;
  for (bool has_waited = false; !is_done() && (is_in_time = !has_waited || Clock::now() < deadline);
       has_waited = true) {
    can_drive() ? drive(waiter, deadline) : waiter.park(lock_, deadline, WaitMode::spin_then_sleep);
  }
  rpc::Waiter** link = &blocked_;
  while (*link != &waiter) {
    link = &(*link)->next;
  }
  *link = waiter.next;
  pass_on();
  return is_in_time;
}

}  // namespace verbena::detail
