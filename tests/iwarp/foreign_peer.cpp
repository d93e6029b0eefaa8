#include "foreign_peer.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/socket.hpp"
#include "provider/software/iwarp/extension.hpp"

namespace verbena::test {
namespace {

void await_socket(int socket, short events) {
  pollfd watched{.fd = socket, .events = events, .revents = 0};
  if (!base::poll_until({&watched, 1}, Clock::now() + patience)) {
    throw std::runtime_error("the foreign peer waited in vain");
  }
}

base::Descriptor open_tcp_socket() {
  base::Descriptor socket = base::open_socket(AddressFamily::ipv4, SOCK_STREAM, "open a socket");
  base::set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1, "open a socket");
  return socket;
}

SocketAddress loopback_at(std::uint16_t port) { return tcp_target().address(port).resolve(patience).front(); }

}  // namespace

const Target& tcp_target() {
  static const Target target = Target::parse("tcp=tcp@127.0.0.1");
  return target;
}

ForeignPeer ForeignPeer::dial(std::uint16_t port) {
  base::Descriptor socket = open_tcp_socket();
  base::connect_socket(socket, loopback_at(port));
  await_socket(socket.get(), POLLOUT);
  return ForeignPeer(std::move(socket));
}

bool ForeignPeer::put(iwarp::Bytes bytes) const {
  while (!bytes.empty()) {
    await_socket(descriptor(), POLLOUT);
    const ssize_t sent = ::send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
      return false;
    }
    bytes = bytes.subspan(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
  return true;
}

bool ForeignPeer::put(const Frame& frame) const {
  std::vector<std::byte> bytes;
  append_frame(bytes, frame, crc);
  return put(iwarp::Bytes(bytes));
}

std::vector<std::byte> ForeignPeer::take_some(std::size_t size) const {
  await_socket(descriptor(), POLLIN);
  std::vector<std::byte> bytes(size);
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(::recv(descriptor(), bytes.data(), size, 0), 0)));
  return bytes;
}

void ForeignPeer::take_exactly(std::vector<std::byte>& bytes, std::size_t total) const {
  while (bytes.size() < total) {
    const std::vector<std::byte> more = take_some(total - bytes.size());
    if (more.empty()) {
      throw std::runtime_error("the foreign peer was hung up on");
    }
    bytes.insert(bytes.end(), more.begin(), more.end());
  }
}

MpaFrame ForeignPeer::take_handshake(iwarp::Side sender) const {
  std::vector<std::byte> bytes;
  take_exactly(bytes, MpaFrame::header_size);
  take_exactly(bytes, parse_mpa_frame(sender, bytes).size);
  return parse_mpa_frame(sender, bytes).frame.value();
}

Frame ForeignPeer::take_any() {
  std::vector<std::byte> bytes;
  take_exactly(bytes, iwarp::untagged_header_size);
  Frame frame;
  EXPECT_EQ(decode_header(bytes.data(), frame.segment), Fault::none);
  take_exactly(bytes, frame.segment.fpdu_size());
  const std::byte* payload = &bytes[header_size(frame.segment.type)];
  frame.payload.assign(payload, payload + frame.segment.payload_size);

  std::vector<std::byte> canonical;
  append_frame(canonical, frame, crc);
  EXPECT_TRUE(same_bytes(bytes, canonical)) << "in the padding, the CRC or a reserved field";
  return frame;
}

Frame ForeignPeer::take() {
  while (true) {
    if (Frame frame = take_any(); frame.segment.type != MessageType::write || !frame.payload.empty()) {
      return frame;
    }
  }
}

iwarp::Terminate ForeignPeer::take_terminate() {
  while (true) {
    if (const Frame frame = take(); frame.segment.type == MessageType::terminate) {
      EXPECT_TRUE(is_hung_up_on());
      return iwarp::Terminate::decode(frame.payload);
    }
  }
}

ForeignListener::ForeignListener() : socket_(open_tcp_socket()) {
  base::bind_socket(socket_, loopback_at(0), "bind");
  base::check_call(::listen(socket_.get(), SOMAXCONN), "listen");
}

std::uint16_t ForeignListener::port() const { return base::local_address_of(socket_).port(); }

ForeignPeer ForeignListener::accept() const {
  await_socket(socket_.get(), POLLIN);
  return ForeignPeer(base::Descriptor::open(
      "accept", [&] { return ::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); }));
}

MpaFrame ForeignTest::exchange(const MpaFrame& request, const SideOptions& options) {
  if (server.id) {
    server.id.close();
  }
  peer = ForeignPeer::dial(listener.port());
  peer.put(request);
  server = listener.next_request(options);
  server.id.accept(options.parameters);
  MpaFrame reply = peer.take_handshake(iwarp::Side::responder);
  peer.crc = reply.crc;
  return reply;
}

void ForeignTest::connect() {
  exchange(make_request(foreign_preferences, 2));
  peer.put(write_frame(iwarp::blank_key, 0, {}));
  server.await(EventType::established);
}

void ForeignTest::expect_terminate(Fault fault) {
  EXPECT_EQ(static_cast<unsigned>(peer.take_terminate().fault), static_cast<unsigned>(fault));
  EXPECT_TRUE(server.await_end().error.has_value());
  EXPECT_EQ(server.queue.state(), QueuePairState::error);
}

::testing::AssertionResult mentions(const std::optional<Error>& error, std::string_view text) {
  if (error && std::string_view(error->what()).find(text) != std::string_view::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the error is: " << (error ? error->what() : "none");
}

}  // namespace verbena::test
