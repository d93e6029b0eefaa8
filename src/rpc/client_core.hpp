#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "base/descriptor.hpp"
#include "base/fork.hpp"
#include "rpc/call_table.hpp"
#include "rpc/connection.hpp"
#include "verbena/rpc/client.hpp"

namespace verbena::detail {

/// An RpcClient's state, and its thread. That thread drives a threadless group, so replies, deadlines and
/// reconnecting take turns on it. Other threads only send, and settle calls for it to end.
class RpcClientCore : public std::enable_shared_from_this<RpcClientCore> {
 public:
  RpcClientCore(Address address, RpcClientOptions options);
  RpcClientCore(const RpcClientCore&) = delete;
  RpcClientCore& operator=(const RpcClientCore&) = delete;
  ~RpcClientCore();

  /// Starts the thread, and waits for the first connection.
  void open(Deadline deadline);
  void close() noexcept;

  /// With `waits`, a full table is waited for until the deadline.
  RpcTicket start(std::uint32_t method, RpcBytes request, Deadline deadline, RpcClient::Callback callback,
                  bool waits);
  bool cancel(std::uint64_t id) noexcept;

  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  [[nodiscard]] bool is_own_thread() const noexcept { return std::this_thread::get_id() == thread_id_; }
  [[nodiscard]] EndpointGroupBase& group() noexcept { return group_; }
  /// The latest connection that came up.
  [[nodiscard]] std::shared_ptr<rpc::Connection> connection();

 private:
  class Channel;
  using Lock = std::unique_lock<std::mutex>;
  using Stage = rpc::CallTable::Stage;

  void run() noexcept;
  void sleep() noexcept;
  /// Does what is due, and returns false once the client is closed.
  bool attend();
  void dial();
  void end_call(Lock& lock, rpc::CallTable::Call& call, RpcStatus status, RpcBytes bytes) noexcept;

  void on_connected(std::shared_ptr<rpc::Connection> connection);
  void on_lost(const Error& cause);
  /// False if `message` is no answer.
  bool on_answer(Message message);

  // These need the lock.
  void send_unsent() noexcept;
  void attend_by(Deadline time) noexcept;

  const Address address_;
  const RpcClientOptions options_;
  base::ProcessStamp stamp_;
  base::Signal bell_;
  std::atomic<std::thread::id> thread_id_;
  std::atomic<Deadline> next_duty_ = Deadline::max();  // Written under the lock.

  std::mutex mutex_;
  std::condition_variable changed_;  // A place is free, or the state is another.
  rpc::CallTable calls_;
  std::shared_ptr<rpc::Connection> connection_;
  bool is_up_ = false;
  bool is_closed_ = false;
  std::optional<Error> last_failure_;
  Deadline next_dial_ = Deadline::max();
  Clock::duration dial_timeout_{};
  Clock::duration pause_{};
  std::minstd_rand jitter_{std::random_device()()};

  std::shared_ptr<rpc::Connection> attempt_;  // The group keeps an endpoint only from its set-up on.
  std::mutex join_mutex_;
  std::thread thread_;
  ActiveEndpointGroup<rpc::Connection> group_;
};

}  // namespace verbena::detail
