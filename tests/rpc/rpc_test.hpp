#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "support/support.hpp"
#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"

namespace verbena::test {

/// Passes calls or results to the test's thread.
template <typename Item>
class Inbox {
 public:
  void put(Item item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(std::move(item));
    changed_.notify_all();
  }
  Item take() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, patience, [this] { return !items_.empty(); })) {
      throw std::runtime_error("nothing came");
    }
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }
  bool is_empty() {
    const std::scoped_lock lock(mutex_);
    return items_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
};

enum Method : std::uint32_t { echo, hold, custom };

class RpcTest : public TargetTest {
 protected:
  /// Has `on` echo, and put the calls of `hold` into `held`.
  SocketAddress serve(RpcServer& on) {
    on.handle(echo, [](RpcCall& call) { call.reply(call.bytes()); });
    on.handle(hold, [this](RpcCall& call) { held.put(std::move(call)); });
    return on.listen(target().address(), {.connection = {.transports = target().server}});
  }
  static RpcClient connect(const Address& address, RpcClientOptions options = {}) {
    options.connect.connection.transports = target().client;
    return {address, patience, options};
  }
  RpcTicket start(RpcClient& client, Method method, RpcBytes request = {}, Timeout timeout = patience) {
    return client.start_call(method, request, timeout,
                             [this](RpcResult result) { results.put(std::move(result)); });
  }

  Inbox<RpcCall> held;
  Inbox<RpcResult> results;
  RpcServer server;
};

inline constexpr AllocateOptions open_to_peer{.access = Access::local_write | Access::remote_read |
                                                        Access::remote_write};

inline void expect_end(const RpcResult& result, RpcStatus status, bool may_have_run,
                       std::string_view words = {}) {
  EXPECT_NE(result.text().find(words), std::string_view::npos) << result.text();
  EXPECT_EQ(to_string(result.status()), to_string(status)) << result.text();
  EXPECT_EQ(result.may_have_run(), may_have_run);
}

}  // namespace verbena::test
