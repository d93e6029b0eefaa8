#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "provider/software/connect/connection.hpp"

namespace verbena::software {

/// A TCP port and the Unix socket named after it, and the clients that have yet to say what they want.
class Listener final : public provider::Listener, public base::Reactor::Client {
 public:
  Listener(const SocketAddress& address, const ConnectionOptions& options, bool port_is_held,
           shm::PortSpace space = shm::PortSpace::tcp);

  [[nodiscard]] SocketAddress address() const override { return address_; }
  void listen(provider::RequestHandler handler) override;
  void close() noexcept override;

  void on_ready() noexcept override { serve(); }
  void on_timer(base::Reactor::Timer /*timer*/) noexcept override { serve(); }

 private:
  struct ListeningSocket {
    Transport transport;
    base::Descriptor socket;
  };
  struct Pending {
    std::shared_ptr<Connection> connection;
    Deadline since;
    Deadline until;
  };

  void reserve_port(const SocketAddress& address);
  void serve() noexcept;
  void stop_watching() noexcept;
  void keep_a_spare() noexcept;
  // These two return whether there may be another client to take. They throw to have the listener pause.
  bool accept_from(const ListeningSocket& listening, std::size_t most_pending);
  bool recover_from(int failure, const ListeningSocket& listening);
  void admit(Transport transport, base::Descriptor socket, const SocketAddress& remote);
  void drop_oldest(std::string_view why) noexcept;
  void pause_until(Deadline deadline) noexcept;
  void on_request(Connection& connection, std::optional<PrivateData> request) noexcept;

  const ConnectionOptions options_;
  SocketAddress address_;
  base::Reactor& reactor_ = device_thread();

  std::mutex mutex_;              // Comes before a queue pair's lock.
  base::Descriptor reservation_;  // The TCP socket, if it only holds the port.
  base::Descriptor spare_;        // Given up for a moment to turn a client away, when there is no other.
  std::vector<ListeningSocket> sockets_;
  std::shared_ptr<const provider::RequestHandler> handler_;  // Set while listening.
  std::deque<Pending> pending_;                              // Oldest first.
  bool paused_ = false;
};

}  // namespace verbena::software
