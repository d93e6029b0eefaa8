#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "provider/connection.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software {

/// What one side of a handshake says of itself. Over `tcp`, only the private data reaches the peer whole.
struct Proposal {
  ConnectionParameters parameters{};
  std::uint32_t queue_pair_number = 0;
  bool shares_receives = false;
};

/// Takes a connected, non-blocking socket to the point where it can carry a link. A failure is thrown. The
/// caller enforces the deadline, and destroys the handshake after any step but Pending and Request.
class Handshake {
 public:
  struct Pending {};
  /// accept() or reject() follows.
  struct Request {
    Proposal client{};
    /// Only `shm` has these, since a Unix socket does not tell the IP addresses.
    std::optional<SocketAddress> local{};
    std::optional<SocketAddress> remote{};
  };
  /// make_link() follows.
  struct Established {
    Proposal server{};  // On the client.
    SendTerms terms{};
  };
  struct Rejected {
    PrivateData private_data{};
    std::string_view cause{};
  };
  /// The server may want an older protocol: dial again.
  struct Downgrade {};
  using Step = std::variant<Pending, Request, Established, Rejected, Downgrade>;

  Handshake() = default;
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;
  virtual ~Handshake() = default;

  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  /// A client's connect, or a server's accept.
  virtual Step propose(const Proposal& proposal) = 0;
  virtual void reject(const PrivateData& private_data) = 0;
  /// The socket may be readable.
  virtual Step advance() = 0;
  virtual std::unique_ptr<Link> make_link(LinkHost& host) = 0;
};

/// `socket` is a Unix socket whose peer is the same user.
std::unique_ptr<Handshake> make_shm_handshake(Role role, base::Descriptor socket, const provider::Path& path);
/// With `downgraded`, a client asks for revision 1 of MPA.
std::unique_ptr<Handshake> make_tcp_handshake(Role role, base::Descriptor socket,
                                              const ConnectionOptions& options, bool downgraded);

/// The failure of a handshake whose peer went away.
inline Error handshake_hang_up() {
  return {Errc::connection_reset, "shake hands", "the peer hung up during the handshake"};
}

}  // namespace verbena::software
