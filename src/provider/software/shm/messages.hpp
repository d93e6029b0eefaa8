#pragma once

#include <netinet/in.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "base/descriptor.hpp"
#include "verbena/cm/connection_options.hpp"

// What goes over a connection's Unix socket: the handshake, descriptors, and wake-ups. Each is one packet, a
// type byte and then the structure as it is in memory, which both ends share since they are on one host.

namespace verbena::software::shm {

/// What each end says of itself in the handshake.
struct Parameters {
  std::uint32_t queue_pair_number = 0;
  std::uint8_t can_fence = 0;  // It is registered for fence_all_processes().
  std::uint8_t shares_receives = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t receiver_not_ready_retries = 0;
  std::uint16_t private_data_size = 0;
  std::array<std::byte, max_accept_private_data> private_data{};
};

/// For the device thread. If the sender could not ring a bell, this has the bit of that Waker::Kind.
struct WakeUp {
  std::uint8_t missed_rings = 0;
};

/// From the client, with the Segment's file.
struct ConnectRequest {
  Parameters parameters;
  sockaddr_in6 source{};  // Either may hold a sockaddr_in.
  sockaddr_in6 destination{};
};

struct ConnectReply {
  Parameters parameters;
};

struct ConnectReject {
  Parameters parameters;
};

/// Comes with an arena's file, and invites the peer to map it. If `key` is not 0, it also tells where that
/// is.
struct Offer {
  std::uint64_t arena = 0;
  std::uint64_t arena_size = 0;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t offset = 0;
  std::uint64_t token = 0;
  std::uint32_t cell = 0;
  std::uint32_t key = 0;
  std::uint32_t access = 0;
  std::uint32_t writable = 0;
};

/// Answers an Offer: sends from this arena can now be pulled.
struct Mapped {
  std::uint64_t arena = 0;
};

using Message = std::variant<WakeUp, ConnectRequest, ConnectReply, ConnectReject, Offer, Mapped>;

/// Throws Errc::protocol_error.
Message decode(std::span<const std::byte> packet);
Parameters parameters_with(const PrivateData& private_data);
/// Throws Errc::protocol_error if there are more than `most` bytes.
PrivateData private_data_of(const Parameters& parameters, std::size_t most);

/// Returns 0 or the `errno`. `file` goes with it unless it is negative.
int send_message(const base::Descriptor& socket, const Message& message, int file = -1) noexcept;
/// The same, for a message that is encoded already.
int send_packet(const base::Descriptor& socket, std::span<const std::byte> packet, int file) noexcept;
struct Received {
  enum class Kind : std::uint8_t { nothing, message, hang_up };

  Kind kind = Kind::nothing;
  Message message{};
  base::Descriptor file{};  // Empty if none came, or if this process has no descriptor left.
};

Received receive_message(const base::Descriptor& socket);

}  // namespace verbena::software::shm
