#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/biased_lock.hpp"
#include "endpoints/reporter.hpp"
#include "rpc/wire.hpp"
#include "verbena/messages/message_channel.hpp"
#include "verbena/rpc/server.hpp"

namespace verbena::detail {

/// The application's code, which all of a server's connections share.
struct RpcHandlers {
  std::unordered_map<std::uint32_t, RpcServer::Handler> methods;
  std::function<void(const Endpoint& client)> on_disconnected;
};

/// The call whose handler a thread is running, if any.
struct HandledCall {
  RpcCall* home = nullptr;  ///< What the handler was given.
  const RpcSession* session = nullptr;
  std::uint64_t id = 0;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local HandledCall handled_call;

/// The server's end of one connection. A request is kept until its answer has left, so the channel's window
/// bounds the calls and the answers that are here, and holds back a client that takes no answers.
/// Thread-safe.
class RpcSession final : public ActiveMessageChannel {
 public:
  RpcSession(const RpcServerOptions& options, std::shared_ptr<const RpcHandlers> handlers);

  /// Runs the application's code, whose exception fails `call` and is reported.
  template <typename Body>
  void run(RpcCall& call, const Body& body) noexcept {
    const HandledCall outer = std::exchange(handled_call, {.home = &call, .session = this, .id = call.id_});
    try {
      body(call);
    } catch (...) {
      take_exception(call);
    }
    handled_call = outer;
  }

  [[nodiscard]] std::size_t longest_body() const noexcept { return longest_body_; }
  Errc answer(const rpc::Header& header, std::span<const std::byte> body, Message& request) noexcept;
  /// Starts `request`, or queues it. `then` runs once the device has let go of the memory: in a hook, or in
  /// this call if the request is refused.
  void transfer(SendRequest request, RpcCall call, RpcCall::Continuation then);

  /// Takes no more calls, and says goodbye once all answers have left. Returns whether the client has them.
  bool wind_down() noexcept;
  /// Stops waiting for the client to get them.
  void give_up() noexcept;

 private:
  struct Unsent {
    std::vector<std::byte> answer;
    Message request;
  };
  struct Transfer {
    SendRequest request;
    RpcCall call;
    RpcCall::Continuation then;
  };

  void on_connected() override;
  void on_message(Message message) override;
  void on_writable() override;
  void on_request_done(std::uint64_t id, std::uint64_t old_value) override;
  void on_disconnected() override;

  void take_exception(RpcCall& call) noexcept;
  void send_unsent() noexcept;
  Errc check_sent(Errc code) noexcept;
  void post_transfers();
  void resume(Transfer& transfer, const RpcTransferResult& outcome) noexcept;

  std::shared_ptr<const RpcHandlers> handlers_;
  const Reporter reporter_;
  std::size_t longest_body_ = 0;
  std::atomic<bool> is_winding_down_ = false;

  base::BiasedLock<base::LockLevel::rpc> answers_lock_;
  bool is_saying_goodbye_ = false;
  std::list<Unsent> unsent_;
  std::list<Unsent> spare_;  // Those that have left, for their memory.

  std::mutex transfers_mutex_;
  std::list<Transfer> unposted_;
  std::list<Transfer> posted_;
  std::optional<Error> end_;
};

}  // namespace verbena::detail
