// The workloads of the layers that take copies and deliver them: message channels and sockets.

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "verbena/messages/message_channel.hpp"
#include "verbena/sockets/server_socket.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

Errc put(MessageChannel& channel, std::span<const std::byte> bytes) {
  return channel.send(bytes, patience).code();
}

Errc put(Socket& socket, std::span<const std::byte> bytes) {
  return socket.write_all(bytes, patience).code();
}

Errc take(MessageChannel& channel, std::size_t step) {
  MessageResult result = channel.receive(patience);
  if (result) {
    EXPECT_TRUE(same_bytes(result.message().bytes(), make_pattern(size_of_step(step), step)));
  }
  return result.code();
}

Errc take(Socket& socket, std::size_t step) {
  std::vector<std::byte> bytes(size_of_step(step));
  const IoResult result = socket.read_exactly(bytes, patience);
  EXPECT_TRUE(has_pattern(std::span(bytes).first(result.count()), step));
  return result.code();
}

template <typename Stream>
class Conversation {
 public:
  explicit Conversation(Stream& stream) : stream_(stream) {}

  Account as_client() {
    for (std::size_t step = 0; step < all_steps && send() && (step >= echoed_steps || receive()); ++step) {
    }
    while (account_.has_failed && account_.received < echoed_steps && receive()) {
    }
    return close();
  }

  Account as_server() {
    while (receive()) {
      if (account_.received <= echoed_steps && !account_.has_failed) {
        send();
      }
    }
    return close();
  }

 private:
  bool send() {
    const std::size_t step = account_.attempted++;
    const bool is_sent = succeeds(put(stream_, make_pattern(size_of_step(step), step)));
    account_.accepted += is_sent ? 1 : 0;
    return is_sent;
  }

  bool receive() {
    const Errc code = take(stream_, account_.received);
    account_.has_all = code == Errc::disconnected;
    account_.received += code == Errc::none ? 1 : 0;
    return !account_.has_all && succeeds(code);
  }

  Account close() {
    if (succeeds(stream_.close().code()) && !account_.has_failed) {
      account_.confirmed = account_.accepted;
    }
    return account_;
  }

  bool succeeds(Errc code) {
    EXPECT_TRUE(code != Errc::timed_out || stream_.error()) << "a wait ran out";
    account_.has_failed |= code != Errc::none;
    return code == Errc::none;
  }

  Stream& stream_;
  Account account_;
};

std::optional<Account> serve_messages(const Target& target, const Stage& stage) {
  EndpointGroup<MessageChannel> group({.transports = target.server});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  stage.open(listener->local_address().port());
  const auto channel = stage.await_client([&] { return listener->try_accept(); });
  return channel ? std::optional(Conversation(*channel).as_server()) : std::nullopt;
}

Account send_messages(const Target& target, std::uint16_t port) {
  EndpointGroup<MessageChannel> group({.transports = target.client});
  const auto channel = group.create_endpoint();
  channel->connect(target.address(port), patience);
  return Conversation(*channel).as_client();
}

std::optional<Account> serve_bytes(const Target& target, const Stage& stage) {
  ServerSocketChannel listener = open_server_socket_channel({}, target.server);
  listener.bind(target.address());
  listener.set_blocking(false);
  stage.open(listener.local_address().port());
  auto socket = stage.await_client([&] { return listener.accept(); });
  return socket ? std::optional(Conversation<Socket>(*socket).as_server()) : std::nullopt;
}

Account send_bytes(const Target& target, std::uint16_t port) {
  Socket socket = open_socket({}, target.client);
  socket.connect(target.address(port), patience);
  return Conversation(socket).as_client();
}

}  // namespace

const Workload message_workload{.serve = serve_messages, .use = send_messages};
const Workload socket_workload{.serve = serve_bytes, .use = send_bytes};

}  // namespace verbena::test
