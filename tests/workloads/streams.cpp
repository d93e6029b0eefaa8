// The workloads of message channels and sockets whose calls block.

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "verbena/messages/message_channel.hpp"
#include "verbena/sockets/server_socket.hpp"
#include "workloads/conversation.hpp"

namespace verbena::test {
namespace {

/// Every third step is sent from a buffer of the caller's, and every other one is received into one.
class Messages {
 public:
  Messages(EndpointGroupBase& group, MessageChannel& channel)
      : channel_(channel),
        outbox_(group.allocate(all_steps * longest_step, {.access = Access::remote_read})),
        inbox_(group.allocate(longest_step)) {}

  Errc put(std::size_t step) {
    if (step % 3 != 2) {
      return channel_.send(bytes_of_step(step), patience).code();
    }
    std::ranges::copy(bytes_of_step(step), outbox_.bytes().subspan(step * longest_step).begin());
    return channel_.post(send(outbox_.slice(step * longest_step, size_of_step(step))), patience).code();
  }
  Errc take(std::size_t step) {
    MessageResult result =
        step % 2 == 0 ? channel_.receive(patience) : channel_.receive_into(inbox_, 0, patience);
    if (result) {
      EXPECT_TRUE(same_bytes(result.message().bytes(), bytes_of_step(step)));
    }
    return result.code();
  }
  Errc close() { return channel_.close().code(); }
  [[nodiscard]] bool has_ended() const { return channel_.error().has_value(); }

 private:
  MessageChannel& channel_;
  Buffer outbox_;
  Buffer inbox_;
};

class Bytes {
 public:
  explicit Bytes(Socket& socket) : socket_(socket) {}

  Errc put(std::size_t step) { return socket_.write_all(bytes_of_step(step), patience).code(); }
  Errc take(std::size_t step) {
    std::vector<std::byte> bytes(size_of_step(step));
    const IoResult result = socket_.read_exactly(bytes, patience);
    EXPECT_TRUE(
        same_bytes(std::span(bytes).first(result.count()), bytes_of_step(step).first(result.count())));
    return result.code();
  }
  Errc close() { return socket_.close().code(); }
  [[nodiscard]] bool has_ended() const { return socket_.error().has_value(); }

 private:
  Socket& socket_;
};

std::optional<Account> serve_messages(const Target& target, const Stage& stage) {
  EndpointGroup<MessageChannel> group({.transports = target.server});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  stage.open(listener->local_address().port());
  const auto channel = stage.await_client([&] { return listener->try_accept(); });
  return channel ? std::optional(Conversation(Messages(group, *channel)).as_server()) : std::nullopt;
}

Account send_messages(const Target& target, std::uint16_t port) {
  EndpointGroup<MessageChannel> group({.transports = target.client});
  const auto channel = group.create_endpoint();
  channel->connect(target.address(port), patience);
  return Conversation(Messages(group, *channel)).as_client();
}

std::optional<Account> serve_bytes(const Target& target, const Stage& stage) {
  ServerSocketChannel listener = open_server_socket_channel({}, target.server);
  listener.bind(target.address());
  listener.set_blocking(false);
  stage.open(listener.local_address().port());
  auto socket = stage.await_client([&] { return listener.accept(); });
  return socket ? std::optional(Conversation(Bytes(*socket)).as_server()) : std::nullopt;
}

Account send_bytes(const Target& target, std::uint16_t port) {
  Socket socket = open_socket({}, target.client);
  socket.connect(target.address(port), patience);
  return Conversation(Bytes(socket)).as_client();
}

}  // namespace

const Workload message_workload{.serve = serve_messages, .use = send_messages};
const Workload socket_workload{.serve = serve_bytes, .use = send_bytes};

}  // namespace verbena::test
