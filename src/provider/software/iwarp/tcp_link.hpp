#pragma once

#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/tcp_socket.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// What a handshake leaves for the link.
struct Setup {
  std::unique_ptr<Socket> socket{};
  Side side = Side::initiator;
  std::chrono::seconds keepalive{};
  Terms terms{};
  /// How often this side lets a Send of the peer's be tried again.
  std::uint8_t own_retries = retry_forever;
  /// The type of an empty message, not yet consumed, that is part of the handshake.
  std::optional<MessageType> ignored{};
};

/// iWARP over a TCP socket.
std::unique_ptr<Link> make_link(Setup setup, LinkHost& host);

}  // namespace verbena::software::iwarp
