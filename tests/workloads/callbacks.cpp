// The workload of active message channels. All happens in their callbacks.

#include <algorithm>
#include <atomic>
#include <memory>

#include "verbena/messages/message_channel.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

class Caller : public ActiveMessageChannel {
 public:
  explicit Caller(bool is_client) : ActiveMessageChannel({.window = 4}), is_client_(is_client) {}

  /// Waits for its last hook.
  Account final_account() {
    EXPECT_TRUE(eventually([this] { return has_ended_.load(); })) << "the last hook never ran";
    return account_;
  }

 private:
  void on_connected() override { send_what_is_due(); }
  void on_writable() override { send_what_is_due(); }
  void on_message(Message message) override {
    EXPECT_FALSE(has_ended_);
    EXPECT_TRUE(same_bytes(message.bytes(), bytes_of_step(account_.received++)));
    send_what_is_due();
  }
  void on_connect_failed(const Error& /*error*/) override {
    account_.has_failed = true;
    EXPECT_FALSE(has_ended_.exchange(true));
  }
  void on_disconnected() override {
    account_.has_all = !error();
    account_.has_failed |= error().has_value();
    account_.confirmed = error() ? 0 : account_.accepted;
    account_.has_failed |= is_client_ && account_.accepted != all_steps;
    EXPECT_FALSE(has_ended_.exchange(true));
  }

  void send_what_is_due() {
    const std::size_t due = !is_client_                        ? std::min(account_.received, echoed_steps)
                            : account_.received < echoed_steps ? account_.received + 1
                                                               : all_steps;
    while (account_.accepted < due && !account_.has_failed) {
      const Errc code = try_send(bytes_of_step(account_.accepted)).code();
      if (code == Errc::queue_full) {
        return;
      }
      if (code == Errc::limit_reached && !error()) {
        continue;  // Nothing was sent.
      }
      ++account_.attempted;
      account_.accepted += code == Errc::none ? 1 : 0;
      account_.has_failed = code != Errc::none;
      if (account_.accepted == all_steps) {
        disconnect();
      }
    }
  }

  bool is_client_;
  Account account_;
  std::atomic<bool> has_ended_ = false;
};

std::optional<Account> serve_in_callbacks(const Target& target, const Stage& stage) {
  ActiveEndpointGroup group([] { return std::make_shared<Caller>(false); },
                            {.group = {.transports = target.server}});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  stage.open(listener->local_address().port());
  const auto channel = stage.await_client([&] { return listener->try_accept(); });
  return channel ? std::optional(channel->final_account()) : std::nullopt;
}

Account use_callbacks(const Target& target, std::uint16_t port) {
  ActiveEndpointGroup group([] { return std::make_shared<Caller>(true); },
                            {.group = {.transports = target.client}});
  const auto channel = group.create_endpoint();
  channel->connect(target.address(port), patience);
  return channel->final_account();
}

}  // namespace

const Workload active_workload{.serve = serve_in_callbacks, .use = use_callbacks};

}  // namespace verbena::test
