#pragma once

#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "codec/transcript.hpp"
#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

namespace iwarp = software::iwarp;
using iwarp::Fault;
using iwarp::Frame;
using iwarp::MessageType;
using iwarp::MpaFrame;

const Target& tcp_target();

/// The far end of a connection, scripted byte by byte on a loopback socket. What waits throws in the end.
class ForeignPeer {
 public:
  ForeignPeer() = default;
  explicit ForeignPeer(base::Descriptor socket) : socket_(std::move(socket)) {}
  static ForeignPeer dial(std::uint16_t port);

  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// Returns false if the other end has reset the connection.
  bool put(iwarp::Bytes bytes) const;  // NOLINT(modernize-use-nodiscard)
  bool put(const Frame& frame) const;  // NOLINT(modernize-use-nodiscard)
  void put(const MpaFrame& frame) const { put(iwarp::Bytes(frame.encode())); }
  /// What has come, up to `size` bytes. Empty at the end of the stream.
  [[nodiscard]] std::vector<std::byte> take_some(std::size_t size) const;
  [[nodiscard]] MpaFrame take_handshake(iwarp::Side sender) const;
  /// The next FPDU that is not an empty Write.
  Frame take();
  Frame take_any();
  /// Passes over other FPDUs, and expects the end of the stream to follow.
  iwarp::Terminate take_terminate();
  [[nodiscard]] bool is_hung_up_on() const { return take_some(1).empty(); }
  void hang_up() { socket_.reset(); }

  bool crc = true;

 private:
  void take_exactly(std::vector<std::byte>& bytes, std::size_t total) const;

  base::Descriptor socket_;
};

/// A loopback port for a ForeignPeer to be the responder on.
class ForeignListener {
 public:
  ForeignListener();

  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] ForeignPeer accept() const;

 private:
  base::Descriptor socket_;
};

/// What a plain revision 2 peer brings to a handshake.
inline constexpr iwarp::Preferences foreign_preferences{
    .extension = false, .inbound_reads = 16, .outbound_reads = 16};

/// A verbena server with a foreign client.
class ForeignTest : public ::testing::Test {
 protected:
  /// Replaces both ends, and stops after the Reply.
  MpaFrame exchange(const MpaFrame& request, const SideOptions& options = {});
  /// Replaces both ends with an established pair.
  void connect();
  /// Expects the server to send a Terminate for `fault`, to hang up, and to tell its application.
  void expect_terminate(Fault fault);

  Listener listener{tcp_target()};
  Side server;
  ForeignPeer peer;
};

inline Frame send_frame(std::uint32_t sequence, std::vector<std::byte> payload) {
  return {{.type = MessageType::send, .sequence = sequence}, std::move(payload)};
}

inline Frame write_frame(std::uint32_t key, std::uint64_t address, std::vector<std::byte> payload) {
  return {{.type = MessageType::write, .key = key, .offset = address}, std::move(payload)};
}

/// An untagged message with a payload of fixed size.
template <typename Payload>
Frame message_frame(MessageType type, std::uint32_t sequence, const Payload& payload) {
  const auto bytes = payload.encode();
  return {{.type = type, .sequence = sequence}, {bytes.begin(), bytes.end()}};
}

/// Whether `error` is there, and its message has `text` in it.
::testing::AssertionResult mentions(const std::optional<Error>& error, std::string_view text);

}  // namespace verbena::test
