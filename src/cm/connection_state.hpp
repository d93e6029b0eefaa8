#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "cm/event_queue.hpp"
#include "cm/selection.hpp"
#include "verbena/cm/connection_event.hpp"

namespace verbena::detail {

/// What a ConnectionId refers to: the order of its calls, and the provider's object beneath. Thread-safe.
class ConnectionState final : public provider::Object, public std::enable_shared_from_this<ConnectionState> {
 public:
  /// What the accessors report. It outlasts close().
  struct Facts {
    std::optional<SocketAddress> bound{};
    TransportSet listening{};
    std::optional<provider::Path> path{};
    std::shared_ptr<provider::QueuePair> queue_pair{};
  };

  static std::shared_ptr<ConnectionState> create(const std::shared_ptr<EventQueue>& queue,
                                                 const ConnectionOptions& options);
  explicit ConnectionState(const ConnectionOptions& options) : options_(options) {}
  ~ConnectionState() override { close(); }

  void bind(const Address& address);
  void listen(std::uint32_t backlog);
  void resolve_address(const Address& destination, Deadline deadline);
  void resolve_route();
  std::shared_ptr<provider::QueuePair> create_queue_pair(provider::QueuePairSetup setup);
  void connect(ConnectionParameters parameters, Deadline deadline);
  void accept(ConnectionParameters parameters);
  void reject(const PrivateData& private_data);
  void disconnect();
  Errc close() noexcept;

  /// Moves on by one event from the queue. Returns what the application should see, if anything.
  std::optional<ConnectionEvent> handle(QueuedEvent queued);

  [[nodiscard]] Facts facts() const;
  [[nodiscard]] Capabilities capabilities() const;
  [[nodiscard]] rdma_cm_id* native_handle() const;
  [[nodiscard]] std::atomic<std::uint64_t>& context() noexcept { return context_; }

 private:
  enum class Stage : std::uint8_t {
    fresh,
    bound,
    listening,
    resolving,
    address_resolved,
    route_resolved,
    requested,
    connecting,  // Or connected: the sink knows which.
    ended,
    closed,
  };

  /// Counts a request against its listener's backlog while it is held.
  using BacklogPlace = std::shared_ptr<const void>;

  void require(std::string_view operation, std::initializer_list<Stage> allowed) const;
  void prepare_handshake(std::string_view operation, ConnectionParameters& parameters,
                         std::size_t most_data) const;
  static void take_request(EventSink& listener, const ConnectionOptions& options, BacklogPlace place,
                           std::shared_ptr<provider::Connection> connection, PrivateData private_data);
  void look_up(const Address& name);
  void try_next_address();
  std::optional<provider::Event> continue_resolving(QueuedEvent& queued);
  /// Logs it, and adds a remedy where only this layer knows one.
  void annotate(provider::Event& event) const;

  const ConnectionOptions options_;
  std::shared_ptr<EventSink> sink_;
  std::atomic<std::uint64_t> context_ = 0;

  mutable std::mutex mutex_;  // Guards all below, and so makes calls to the provider one at a time.
  Stage stage_ = Stage::fresh;
  Facts facts_;
  std::optional<cm::Binding> binding_;
  std::shared_ptr<provider::Connection> connection_;
  std::vector<SocketAddress> untried_;  // The next to try is last.
  Deadline resolve_deadline_;
  BacklogPlace backlog_place_;
  Errc close_result_ = Errc::none;
};

}  // namespace verbena::detail
