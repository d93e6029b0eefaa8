#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "endpoints/greeting.hpp"
#include "endpoints/group_core.hpp"

namespace verbena::detail {

/// A listener. It owns each connection from the request until somebody accepts it. Thread-safe.
class ServerCore final : public GroupMember, public std::enable_shared_from_this<ServerCore> {
 public:
  using Handler = std::function<void(std::shared_ptr<Endpoint>)>;

  static std::shared_ptr<ServerCore> create(std::shared_ptr<GroupCore> group, GreetingLayout layout);
  ServerCore(std::shared_ptr<GroupCore> group, GreetingLayout layout) noexcept
      : group_(std::move(group)), greeting_layout_(layout) {}

  void bind(const Address& address, ListenOptions options);
  /// Null if the deadline came first.
  std::shared_ptr<Endpoint> accept(Deadline deadline);
  void accept_all(Handler handler);
  void handle(const ConnectionEvent& event) override;
  Errc close() noexcept { return end(Ending::drop); }
  /// `ending` is for the connections that nobody has accepted. A listener's own close() reports nothing of
  /// them.
  Errc end(Ending ending) noexcept override;

  [[nodiscard]] bool is_closed() const noexcept { return closed_ || group_->is_closed(); }
  [[nodiscard]] bool is_bound() const noexcept { return bound_ && !is_closed(); }
  /// Throws Errc::invalid_state before bind().
  [[nodiscard]] const ConnectionId& bound_id(std::string_view operation) const;

 private:
  /// Throws Errc::closed.
  [[nodiscard]] std::unique_lock<std::mutex> lock_open(std::string_view operation);
  std::shared_ptr<Endpoint> take_ready();
  void on_loss(const Error& error);
  void take_request(const ConnectionEvent& event, const ListenOptions& options);
  void settle(const Endpoint* endpoint, bool connected);
  void hand_over();
  [[nodiscard]] bool is_queue_unwanted() const noexcept;
  void forget_ended();

  const std::shared_ptr<GroupCore> group_;
  const GreetingLayout greeting_layout_;
  std::uint64_t key_ = 0;

  std::mutex mutex_;  // Guards the rest. The atomics are also read without it, and so is id_ once bound.
  std::atomic<bool> bound_ = false;
  std::atomic<bool> closed_ = false;
  ConnectionId id_;
  // Shared, so that close() can drop the application's callbacks while one of them runs.
  std::shared_ptr<const ListenOptions> options_;
  std::shared_ptr<const Handler> handler_;
  std::unordered_map<const Endpoint*, std::shared_ptr<Endpoint>> connecting_;
  std::list<std::shared_ptr<Endpoint>> ready_;  // An empty deque would allocate, in close().
  bool has_been_asked_ = false;                 // By accept().
  std::size_t still_up_ = 0;                    // How many the last forget_ended() kept.
  std::optional<Error> loss_;                   // Its device has gone.
};

}  // namespace verbena::detail
