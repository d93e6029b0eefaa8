#pragma once

#include <functional>
#include <list>
#include <span>
#include <string>

#include "provider/software/session/host.hpp"
#include "provider/software/session/replies.hpp"
#include "provider/software/session/watch.hpp"
#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::software {

/// A listening socket, and the callers that have yet to say what they want. It looks at their first bytes
/// without taking them, and hands each on once its first message is whole. It needs the device's lock.
class Acceptor {
 public:
  struct Caller {
    base::Descriptor socket;
    SocketAddress remote;  ///< On TCP.
    bool is_session;       ///< Otherwise it is for MPA.
  };
  /// It must not destroy the acceptor.
  using Handler = std::function<void(Caller caller)>;

  /// `socket` listens already. If it is a Unix socket, other users are turned away. `name` is for the log.
  Acceptor(DeviceCore& device, base::Descriptor socket, bool is_local, std::string name,
           const ConnectionOptions& options, Handler handler);

 private:
  struct Pending {
    Pending(Acceptor& acceptor, Caller its_caller);

    Caller caller;
    Deadline since = Clock::now();
    Watch watch;
  };

  /// Of the oldest caller.
  [[nodiscard]] Deadline end_of_grace() const noexcept;
  void serve() noexcept;
  // These two return whether there may be another caller to take. They throw to have the acceptor pause.
  bool accept_one(std::size_t most_pending);
  bool recover_from(int failure);
  /// Returns false if the caller is to be waited for.
  bool hand_on(Caller& caller, Watch* watch) noexcept;
  /// Returns false unless `said` comes from `verbena ps` or `verbena inject`.
  bool answer_inquiry(Caller& caller, Watch* watch, std::span<const std::byte> said);
  void look_at(const Pending& pending) noexcept;
  void drop_oldest(std::string_view why) noexcept;
  void pause_until(Deadline deadline) noexcept;

  DeviceCore& device_;
  const base::Descriptor socket_;
  const bool is_local_;
  const std::string name_;
  const std::chrono::milliseconds patience_;
  const std::uint32_t most_pending_;
  const Handler handler_;
  std::list<Pending> pending_;  // Oldest first.
  Replies replies_{device_};
  bool is_paused_ = false;
  Watch watch_;
};

/// Whether others of the same user may listen on a port too. Each caller then gets one of them.
enum class PortUse : std::uint8_t { exclusive, shared };

/// A TCP socket that listens on `address`. Empty if the port is taken.
base::Descriptor listen_on_tcp(const SocketAddress& address, bool ipv6_only = false,
                               PortUse use = PortUse::exclusive);
/// The same, on all the addresses at which an open `network` may be reached.
base::Descriptor listen_on_network(const Network& network, std::uint16_t port,
                                   PortUse use = PortUse::exclusive);

}  // namespace verbena::software
