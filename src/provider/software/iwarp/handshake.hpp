#pragma once

#include <memory>
#include <variant>

#include "provider/software/iwarp/extension.hpp"
#include "provider/software/iwarp/mpa.hpp"
#include "provider/software/iwarp/tcp_link.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::software::iwarp {

/// Takes a connected, non-blocking socket through the MPA frames and the first FPDU, to the point where it
/// can carry a link. A failure is thrown. The caller enforces the deadline, and destroys the handshake after
/// any step but Pending.
class Handshake {
 public:
  struct Pending {};
  /// make_link() follows.
  struct Established {
    PrivateData private_data{};  // On the initiator.
    SendTerms terms{};
  };
  struct Rejected {
    PrivateData private_data{};
  };
  /// The responder hung up with no reply. That is how one that knows only revision 1 answers revision 2 (RFC
  /// 6581 section 10), and how a crowded listener gets rid of a caller that is slow to speak.
  struct Unanswered {};
  using Step = std::variant<Pending, Established, Rejected, Unanswered>;

  /// `revision` is the one of MPA that an initiator asks for.
  Handshake(Side side, base::Descriptor socket, const ConnectionOptions& options, std::uint8_t revision = 2);
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;
  ~Handshake();

  [[nodiscard]] const base::Descriptor& socket() const noexcept { return setup_.socket->descriptor; }

  /// What the request says, for a responder whose socket has all of that. propose() or reject() follows.
  ConnectionParameters take_request();
  /// An initiator's connect, or a responder's accept.
  Step propose(const ConnectionParameters& parameters);
  void reject(const PrivateData& private_data);
  /// The socket may be readable.
  Step advance();

  std::unique_ptr<Link> make_link(LinkHost& host) { return iwarp::make_link(std::move(setup_), host); }

 private:
  enum class State : std::uint8_t {
    unstarted,          // An initiator, until it proposes.
    awaiting_request,   // A responder.
    awaiting_decision,  // A responder, until it proposes or rejects.
    awaiting_reply,     // An initiator.
    awaiting_fpdu,      // The ready-to-receive message, or the answer to it.
  };

  [[nodiscard]] Preferences preferences() const noexcept;
  Step wait_in(State state) noexcept;
  [[nodiscard]] Step established() const;
  Step take_frame();
  Step on_request(MpaFrame request);
  Step on_reply(const MpaFrame& reply);
  Step inspect_first_fpdu();
  [[nodiscard]] Step on_hang_up() const;
  void put_hello();
  [[noreturn]] void terminate(const Terminate& reason);

  const ConnectionOptions options_;
  Setup setup_;
  Input& input_;
  Output& output_;
  State state_;
  std::uint8_t revision_;
  ConnectionParameters parameters_;
  MpaFrame request_;
  PrivateData reply_data_;
  Hello peer_hello_{.version = 0, .retries = retry_forever};
};

/// The failure of a handshake whose peer went away.
inline Error handshake_hang_up() {
  return {Errc::connection_reset, "shake hands", "the peer hung up during the handshake"};
}

}  // namespace verbena::software::iwarp
