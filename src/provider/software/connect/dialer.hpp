#pragma once

#include <optional>
#include <vector>

#include "provider/software/connect/port_table.hpp"
#include "provider/software/session/switchboard.hpp"

namespace verbena::software {

/// Outside TCP's port space, a listener that other hosts can reach has the first of these TCP ports that is
/// free. So a program may use one number for both TCP and RDMA, as on InfiniBand.
std::array<std::uint16_t, 4> tcp_ports_for(PortSpace space, std::uint16_t port) noexcept;
/// What the sessions at such a port are for.
std::uint32_t service_for(PortSpace space, std::uint16_t port) noexcept;

/// The kernel finds a listener by its port, and rejects a request for another address with a reason of its
/// own. So a listener that is not for all of its host's addresses puts up a sign on all of them: a door that
/// only greets, which tells a client of another host that the port has a listener.
struct Sign {
  std::uint16_t tcp_port;
  std::uint32_t service;
};
Sign sign_for(PortSpace space, std::uint16_t port) noexcept;

/// Finds a client's way to a listener, without blocking: a session, or a socket for iWARP. It
/// needs the device's lock, and holds the client's address for as long as it lasts.
class Dialer {
 public:
  struct Target {
    PortSpace space = PortSpace::tcp;
    std::optional<SocketAddress> source{};
    SocketAddress destination{};
    TransportSet allowed{};
  };
  /// The first four are also set after a refusal.
  struct Outcome {
    Transport transport = Transport::tcp;
    std::string reason{};
    SocketAddress local{};
    bool has_seen_sign = false;
    Session::Use session{};
    base::Descriptor socket{};
  };

  /// It uses `watch` for its socket, and its timer DeviceTimer::resume.
  Dialer(Switchboard& switchboard, Watch& watch, const Target& target);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

  /// Call it at the start, and whenever the watch has news. Returns true once it is there. Errc::refused
  /// means that nothing listens.
  bool advance();
  [[nodiscard]] Outcome& outcome() noexcept { return outcome_; }

 private:
  bool take_step();
  bool start();
  bool dial_shm();
  void take_shm_address();
  template <typename Claim>
  bool pick_shm_port(const Claim& claim);
  [[nodiscard]] base::Descriptor open_tcp_socket() const;
  [[nodiscard]] Error address_conflict() const;
  bool dial_tcp(std::string reason);
  bool dial_iwarp();
  bool finish_tcp(int failure);
  bool choose_session();
  bool look_for_sign();

  Switchboard& switchboard_;
  Watch& watch_;
  const Target target_;
  const std::string operation_;
  Outcome outcome_;
  std::vector<Session::Use> candidates_;
  Session::Use sign_;
  base::Descriptor claim_;        // Of the addresses of an shm client.
  base::Descriptor reservation_;  // The TCP port of one that bound it.
  int shm_attempts_ = 0;
  bool is_connecting_ = false;
  bool has_missed_shm_ = false;  // Nothing listened there, so it is trying tcp.
};

}  // namespace verbena::software
