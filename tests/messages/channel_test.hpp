#pragma once

#include <memory>
#include <utility>

#include "support/support.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {

/// The base of the suites. Its connections allow no retry, so a send that finds no receive fails the test.
class ChannelTest : public TargetTest {
 protected:
  struct Pair {
    std::shared_ptr<MessageChannel> client;
    std::shared_ptr<MessageChannel> server;
  };

  template <typename Server>
  auto listen(EndpointGroup<Server>& group) const {
    auto listener = group.create_server_endpoint();
    listener->bind(target().address(), {.connection = {.transports = target().server},
                                        .parameters = {.receiver_not_ready_retries = 0},
                                        .queue_sizes = sizes});
    return listener;
  }

  [[nodiscard]] ConnectOptions connect_options() const {
    return {.connection = {.transports = target().client},
            .parameters = {.receiver_not_ready_retries = 0},
            .queue_sizes = sizes};
  }

  std::shared_ptr<MessageChannel> connect(const Address& address, const MessageOptions& options = {}) {
    client_options = options;
    auto channel = clients.create_endpoint();
    channel->connect(address, patience, connect_options());
    return channel;
  }

  Pair connect_pair(const MessageOptions& for_client = {}, const MessageOptions& for_server = {}) {
    server_options = for_server;
    const auto listener = listen(servers);
    auto client = connect(listener->local_address(), for_client);
    return {std::move(client), listener->accept(patience)};
  }

  QueueSizes sizes;
  MessageOptions client_options;
  MessageOptions server_options;
  EndpointGroup<MessageChannel> clients{[this] { return std::make_shared<MessageChannel>(client_options); }};
  EndpointGroup<MessageChannel> servers{[this] { return std::make_shared<MessageChannel>(server_options); }};
};

/// A length for message `number` of a mixed stream: mostly small, and a quarter beyond the default limit.
inline std::size_t mixed_size(std::size_t number) {
  const std::size_t noise = number * 2654435761U >> 8U;
  return noise % 4 == 0 ? 4097 + noise % 30'000 : noise % 150;
}

inline void send_numbered(MessageChannel& channel, std::size_t size, std::size_t number) {
  channel.send(make_pattern(size, number), patience).throw_if_failed();
}

inline ::testing::AssertionResult is_numbered(const Message& message, std::size_t size, std::size_t number) {
  if (message.size() != size) {
    return ::testing::AssertionFailure()
           << "message " << number << " has " << message.size() << " bytes, not " << size;
  }
  return has_pattern(message.bytes(), number);
}

inline Message next_message(MessageChannel& channel) { return channel.receive(patience).throw_if_failed(); }

}  // namespace verbena::test
