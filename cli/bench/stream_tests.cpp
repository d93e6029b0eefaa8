#include "bench/stream_tests.hpp"

#include <array>

#include "bench/payload.hpp"
#include "bench/planned_server.hpp"
#include "bench/timing.hpp"
#include "sockets.hpp"
#include "text.hpp"
#include "wire.hpp"

// The client sends its plan. The server answers with one zero byte, or with a reason and the end of the
// stream. Then come messages of the plan's size. The first byte of each says what the server is to do.

namespace verbena::cli {
namespace {

enum class Ask : std::uint8_t { nothing, echo, acknowledge, finish };

/// One side of a test: a socket, and a message that is sent from and received into.
class MessageStream {
 public:
  MessageStream(Socket& socket, const Plan& plan)
      : socket_(&socket), payload_(plan.payload), message_(plan.size) {
    socket.set_option(socket_option::linger,
                      bench_patience);  // A test's data is not worth holding an exit up for.
  }

  void send(Ask ask) {
    if (payload_ == Payload::rewritten) {
      rewrite(body(), sent_++);
    } else if (payload_ == Payload::verified) {
      write_pattern(body(), sent_++);
    }
    message_.front() = static_cast<std::byte>(ask);
    check(socket_->write_all(message_, bench_patience), "send a message");
  }

  Ask receive() {
    check(socket_->read_exactly(message_, bench_patience), "receive a message");
    if (payload_ == Payload::rewritten) {
      read_through(body());
    } else if (payload_ == Payload::verified) {
      check_pattern(body(), received_++);
    }
    return static_cast<Ask>(message_.front());
  }

  void send_acknowledgement() {
    check(socket_->write_all(std::array{std::byte()}, bench_patience), "acknowledge");
  }

  /// Returns the byte that came, which is zero if all is well.
  std::byte await_acknowledgement() {
    std::byte answer{};
    check(socket_->read_exactly({&answer, 1}, bench_patience), "wait for the server");
    return answer;
  }

 private:
  void check(const IoResult& result, std::string_view operation) const {
    if (!result) [[unlikely]] {
      check_socket(*socket_, result, operation);
    }
  }

  std::span<std::byte> body() { return std::span(message_).subspan(1); }

  Socket* socket_;
  Payload payload_;
  std::vector<std::byte> message_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

class StreamServer final : public PlannedServer<Socket> {
 public:
  StreamServer(ServerSocket server, Admission admission)
      : PlannedServer(std::move(admission)), server_(std::move(server)) {}

  [[nodiscard]] SocketAddress address() const override { return server_.local_address(); }

 private:
  Socket accept(Deadline deadline) override { return server_.accept(deadline); }

  std::optional<std::vector<std::byte>> hear_plan(Socket& client, Timeout timeout) override {
    std::vector<std::byte> request(Plan::encoded_size);
    return client.read_exactly(request, timeout) ? std::optional(request) : std::nullopt;
  }

  void refuse(Socket& client, std::string_view reason, Timeout timeout) override {
    static_cast<void>(client.write_all(reason, timeout));
  }

  void follow(Socket& client, const Plan& plan) override {
    MessageStream stream(client, plan);
    stream.send_acknowledgement();
    for (Ask ask{}; (ask = stream.receive()) != Ask::finish;) {
      if (ask == Ask::echo) {
        stream.send(Ask::nothing);
      } else if (ask == Ask::acknowledge) {
        stream.send_acknowledgement();
      }
    }
    stream.send_acknowledgement();
  }

  ServerSocket server_;
};

[[noreturn]] void throw_refusal(Socket& socket, std::byte first) {
  std::array<std::byte, 256> reason{first};
  const std::size_t size = 1 + socket.read_exactly(std::span(reason).subspan(1), bench_patience).count();
  throw ProtocolError("the server turned the test down: " + printable(WireReader(reason).text(size)));
}

}  // namespace

std::unique_ptr<BenchServer> listen_for_socket_tests(const Address& address,
                                                     const ConnectionOptions& connection,
                                                     const Admission& admission) {
  return std::make_unique<StreamServer>(listen_for_sockets(address, connection), admission);
}

Measurement measure_sockets(const Address& address, const ConnectionOptions& connection, const Plan& plan) {
  Socket socket = connect_socket(address, connection);
  MessageStream stream(socket, plan);
  check_socket(socket, socket.write_all(plan.encode(), bench_patience), "send the plan");
  if (const std::byte answer = stream.await_acknowledgement(); answer != std::byte()) {
    throw_refusal(socket, answer);
  }
  const auto settle = [&](Ask ask) {
    stream.send(ask);
    stream.await_acknowledgement();
  };
  Measurement result =
      plan.is_latency()
          ? time_latency(
                plan.duration, 2, [&] { stream.send(Ask::echo); }, [&] { stream.receive(); })
          : time_throughput(
                plan.duration, 1, [&] { stream.send(Ask::nothing); }, [&] { settle(Ask::acknowledge); });
  settle(Ask::finish);
  result.transport = socket.transport();
  return result;
}

}  // namespace verbena::cli
