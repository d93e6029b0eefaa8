// The client's first message is its plan. The server answers with its reason to refuse, or with no bytes.
// During the test it answers each empty message likewise, and the client ends the test by disconnecting.

#include "bench/message_tests.hpp"

#include <algorithm>
#include <vector>

#include "bench/payload.hpp"
#include "bench/planned_server.hpp"
#include "bench/timing.hpp"
#include "mailbox.hpp"
#include "text.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::cli {
namespace {

// A channel keeps a few large messages in each direction, whatever the plan said.
constexpr std::uint64_t large_messages_kept = 2;
// Leaves room for a plan, and for the reason to refuse one.
constexpr std::uint64_t least_message_limit = 1024;
// From this size on, a message goes from the sender's own buffer into the receiver's.
constexpr std::uint64_t least_uncopied = MessageOptions().small_message_size + 1;

EndpointGroup<MessageChannel>::Factory channels_for(std::uint64_t longest) {
  const auto limit = std::clamp<std::uint64_t>(longest, least_message_limit, Plan::max_size);
  return [options = MessageOptions{.max_message_size = static_cast<std::uint32_t>(limit)}] {
    return std::make_shared<MessageChannel>(options);
  };
}

Access rights_to_read_into(const MessageChannel& channel) {
  return Access::local_write |
         (channel.capabilities().read_needs_remote_write ? Access::remote_write : Access::none);
}

// One side of a test. It sends and receives as the plan says.
class Correspondent {
 public:
  Correspondent(MessageChannel& channel, const Plan& plan)
      : channel_(channel),
        payload_(plan.payload),
        wait_(plan.wait),
        buffer_(channel.allocate(plan.size, {.access = Access::remote_read})),
        inbox_(plan.size < least_uncopied
                   ? Buffer()
                   : channel.allocate(plan.size, {.access = rights_to_read_into(channel)})),
        outgoing_(buffer_.bytes()) {
    std::ranges::fill(outgoing_, std::byte{1});
  }
  Correspondent(const Correspondent&) = delete;
  Correspondent& operator=(const Correspondent&) = delete;
  /// Unlike a drop, this gives up on a peer that has stalled. A test's messages are not worth holding an exit
  /// up for.
  ~Correspondent() { channel_.close(); }

  void send_next() {
    if (payload_ != Payload::untouched) {
      check(channel_.wait_for_requests(0, bench_patience, wait_));
      (payload_ == Payload::verified ? write_pattern : rewrite)(outgoing_, sent_++);
    }
    if (outgoing_.size() < least_uncopied) {
      return check(channel_.send(outgoing_, bench_patience, wait_));
    }
    check(channel_.post(send(buffer_), bench_patience, wait_));
  }
  void send_mark() { check(channel_.send({}, bench_patience, wait_)); }

  MessageResult receive() {
    MessageResult result = inbox_ ? channel_.receive_into(inbox_, 0, bench_patience, wait_)
                                  : channel_.receive(bench_patience, wait_);
    if (payload_ != Payload::untouched && result.message().size() != 0) {
      examine(result.message().bytes());
    }
    return result;
  }

  void check(const Result& result) const {
    if (!result) [[unlikely]] {
      fail(result.code());
    }
  }

 private:
  [[noreturn]] void fail(Errc code) const {
    throw channel_.error().value_or(Error(code, "exchange messages"));
  }

  void examine(std::span<const std::byte> message) {
    if (message.size() != outgoing_.size()) {
      throw std::runtime_error("a message arrived with the wrong length");
    }
    if (payload_ == Payload::verified) {
      check_pattern(message, received_++);
    } else {
      read_through(message);
    }
  }

  MessageChannel& channel_;
  Payload payload_;
  WaitMode wait_;
  Buffer buffer_;
  Buffer inbox_;
  std::span<std::byte> outgoing_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

using Channel = std::shared_ptr<MessageChannel>;

class MessageServer final : public PlannedServer<Channel> {
 public:
  MessageServer(const Address& address, const ConnectionOptions& connection, const Admission& admission)
      : PlannedServer(admission),
        group_(channels_for(admission.max_memory / large_messages_kept)),
        listener_(group_.create_server_endpoint()) {
    listener_->bind(address, {.connection = connection, .backlog = 16});
  }

  [[nodiscard]] SocketAddress address() const override { return listener_->local_address(); }

 private:
  Channel accept(Deadline deadline) override { return listener_->accept(deadline); }

  std::optional<std::vector<std::byte>> hear_plan(Channel& client, Timeout timeout) override {
    MessageResult request = client->receive(timeout);
    const std::span<const std::byte> bytes = request.message().bytes();
    return request ? std::optional(std::vector(bytes.begin(), bytes.end())) : std::nullopt;
  }

  void refuse(Channel& client, std::string_view reason, Timeout timeout) override {
    if (client->send(reason, timeout)) {
      static_cast<void>(client->flush(timeout));
    }
  }

  void follow(Channel& channel, const Plan& plan) override {
    Correspondent client(*channel, plan);
    client.send_mark();
    for (const bool echoes = plan.is_latency();;) {
      MessageResult result = client.receive();
      if (result.code() == Errc::disconnected) {
        return;
      }
      client.check(result);
      if (result.message().size() == 0) {
        client.send_mark();
      } else if (echoes) {
        client.send_next();
      }
    }
  }

  EndpointGroup<MessageChannel> group_;
  std::shared_ptr<ServerEndpoint<MessageChannel>> listener_;
};

// As on the server, and as with raw sends, a receive is given back while the next message is on its way.
Measurement time_round_trips(Correspondent& server, Clock::duration duration) {
  server.send_next();
  const Measurement measurement = time_latency(
      duration, 2, [] {},
      [&] {
        const MessageResult answer = server.receive();
        server.check(answer);
        server.send_next();
      });
  server.check(server.receive());
  return measurement;
}

Measurement time_stream(Correspondent& server, Clock::duration duration) {
  const auto settle = [&] {
    server.send_mark();
    server.check(server.receive());
  };
  return time_throughput(duration, 1, [&] { server.send_next(); }, settle);
}

}  // namespace

std::unique_ptr<BenchServer> listen_for_messages(const Address& address, const ConnectionOptions& connection,
                                                 const Admission& admission) {
  return std::make_unique<MessageServer>(address, connection, admission);
}

Measurement measure_messages(const Address& address, const ConnectionOptions& connection, const Plan& plan) {
  EndpointGroup group(channels_for(plan.size));
  const auto channel = connect_patiently(group, address, {.connection = connection});

  Correspondent server(*channel, plan);
  server.check(channel->send(plan.encode(), bench_patience));
  if (const Message refusal = channel->receive(bench_patience).throw_if_failed(); refusal.size() != 0) {
    throw Error(Errc::rejected, "connect to " + address.to_string(), printable(refusal.text()));
  }

  Measurement measurement =
      plan.is_latency() ? time_round_trips(server, plan.duration) : time_stream(server, plan.duration);
  measurement.transport = channel->transport();
  return measurement;
}

}  // namespace verbena::cli
