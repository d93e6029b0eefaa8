#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "provider/software/connect/dialer.hpp"
#include "provider/software/connect/handshake.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"

namespace verbena::software {

/// A handshake and its events, from dialling or being accepted until its link goes to a queue pair.
class Connection final : public provider::Connection, public base::Reactor::Client {
 public:
  /// Tells the listener, once and with no lock held, what the client asked for, or nothing if it failed.
  using RequestHandler = std::function<void(Connection& connection, std::optional<PrivateData> request)>;

  /// Takes the place of the `established` event. It is called as an EventHandler is.
  using LinkHandler =
      std::function<void(std::shared_ptr<Handshake> handshake, Handshake::Established established)>;

  /// A client. It may connect() with no resolve().
  Connection(const std::optional<SocketAddress>& source, const SocketAddress& destination,
             const ConnectionOptions& options, shm::PortSpace space = shm::PortSpace::tcp);
  /// One that a listener has taken; await_request() follows.
  Connection(provider::Path path, const ConnectionOptions& options);
  /// Called on the background thread.
  void await_request(base::Descriptor socket, RequestHandler handler);

  /// In place of create_queue_pair(), for a caller that has a queue pair already, and attaches the link
  /// itself.
  void yield_link(std::uint32_t queue_pair_number, bool shares_receives, LinkHandler handler);
  /// What a requested connection's client has said, but for its private data.
  [[nodiscard]] Proposal peer() const;
  [[nodiscard]] std::optional<Error> failure() const;

  void resolve(Deadline deadline, provider::EventHandler handler) override;
  void adopt(provider::EventHandler handler) override;
  [[nodiscard]] provider::Path path() const override;
  [[nodiscard]] Capabilities capabilities() const override;
  std::shared_ptr<provider::QueuePair> create_queue_pair(provider::QueuePairSetup setup) override;
  void connect(const ConnectionParameters& parameters, Deadline deadline) override;
  void accept(const ConnectionParameters& parameters) override;
  void reject(const PrivateData& private_data) noexcept override;
  void disconnect() noexcept override;
  Errc close() noexcept override;

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 private:
  enum class Phase : std::uint8_t {
    resolving,
    resolved,
    awaiting_request,
    requested,
    redialing,
    handshaking,
    established,
    ended
  };

  // These two are called without the mutex.
  void dial(TransportSet allowed, Deadline deadline);
  void on_dialed(Dialer::Outcome outcome);

  void open_handshake(base::Descriptor socket);
  std::unique_ptr<Handshake> close_handshake() noexcept;
  /// Acts on the step that `call` returns, or on what it throws.
  template <typename Call>
  void run(Call call) noexcept;
  void propose() noexcept;
  void take(Handshake::Request& request);
  void take(Handshake::Established& established);
  void fail(EventType type, const Error& error, PrivateData private_data = {}) noexcept;
  void abandon() noexcept;
  [[nodiscard]] std::string operation() const;

  const ConnectionOptions options_;
  const Role role_;
  const std::optional<SocketAddress> source_;
  const shm::PortSpace space_ = shm::PortSpace::tcp;
  base::Reactor& reactor_ = device_thread();
  RequestHandler request_handler_;  // Used only on the background thread.

  mutable std::mutex mutex_;  // Guards all below, and comes before a queue pair's lock.
  Phase phase_;
  provider::Path path_;
  provider::EventHandler handler_;
  LinkHandler link_handler_;
  std::shared_ptr<Dialer> dialer_;
  std::unique_ptr<Handshake> handshake_;
  std::shared_ptr<QueuePair> queue_pair_;
  Proposal own_;
  Proposal peer_;
  std::optional<Error> failure_;
  Deadline deadline_;
  bool downgraded_ = false;
};

}  // namespace verbena::software
