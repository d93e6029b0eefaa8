#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "provider/software/connect/dialer.hpp"
#include "provider/software/queue_pair/driver.hpp"

namespace verbena::software {

/// A connection's life, from dialling or being accepted to close(), on either link.
class Connection final : public provider::Connection, public Driver, private LinkHost {
 public:
  /// Tells the listener, once and with no lock held, what the client asked for, or nothing if it failed.
  using Greeter = std::function<void(Connection& connection, std::optional<PrivateData> request)>;

  /// A client.
  Connection(const std::optional<SocketAddress>& source, const SocketAddress& destination,
             const ConnectionOptions& options);
  /// One that a listener has taken; greet() follows.
  Connection(provider::Path path, const ConnectionOptions& options);
  /// Called on the background thread.
  void greet(base::Descriptor socket, Greeter greeter);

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

  /// Runs `read` on the engine, under the lock.
  template <typename Read>
  auto inspect(Read read) const {
    const base::Held lock(lock_);
    return read(*engine_);
  }
  [[nodiscard]] QueuePairCounters counters() const noexcept;
  [[nodiscard]] QueuePairState queue_pair_state() const noexcept { return engine_->state(); }

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 private:
  enum class Phase : std::uint8_t {
    resolving,
    resolved,
    greeting,
    requested,
    handshaking,
    established,
    ended
  };

  [[nodiscard]] const ConnectionOptions& options() const noexcept override { return options_; }
  [[nodiscard]] std::string peer_name() const override { return path_.remote.to_string(); }
  void on_request(PrivateData private_data) override;
  void on_addresses(const SocketAddress& local, const SocketAddress& remote) override;
  void on_established(Agreement agreement) override;
  void on_ended(std::optional<Error> error, PrivateData private_data) override;
  void start_over(const ConnectionParameters& parameters) override;
  [[nodiscard]] bool has_started_over() const noexcept override { return started_over_; }
  void on_finished() noexcept override { finish_link(); }
  void set_timer(Deadline deadline) noexcept override {
    reactor_.set_timer(*this, DeviceTimer::link, deadline);
  }

  void on_engine_error(const Error& error) override;
  void on_link_error(const Error& error) override { on_ended(error, {}); }

  void dial(TransportSet allowed, Deadline deadline);
  void dial_again_if_asked() noexcept;
  void on_dialed(Dialer::Outcome outcome);
  void attach(Role role, base::Descriptor socket);
  void start_handshake(const ConnectionParameters& parameters);
  void end_handshake(EventType type, const Error& error, PrivateData private_data = {});
  void shut_down() noexcept;
  Errc wait_until_settled() noexcept;
  void tell_listener() noexcept;
  void emit(provider::Event event);
  [[nodiscard]] std::string operation() const;
  /// `error` as a failure of operation(). It does not throw, even with no memory left.
  [[nodiscard]] Error as_own(const Error& error) const;

  const ConnectionOptions options_;
  const Role role_;
  std::optional<SocketAddress> source_;
  Greeter greeter_;  // Used only on the background thread.

  // Guarded by lock_.
  Phase phase_;
  std::shared_ptr<Dialer> dialer_;
  provider::Path path_;
  Capabilities capabilities_;
  provider::EventHandler handler_;
  std::optional<PrivateData> request_;
  std::optional<Error> failure_;                       // Of the handshake.
  std::optional<ConnectionParameters> after_dialing_;  // A connect() that has to dial again first.
  Deadline handshake_deadline_;
  bool started_over_ = false;
  bool must_dial_again_ = false;
};

}  // namespace verbena::software
