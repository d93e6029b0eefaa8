#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/candidates.hpp"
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
  void connect(ConnectionParameters parameters, Deadline deadline, bool with_fallback);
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

  /// While an adapter connects, for a caller that can set up again.
  struct Fallback {
    void hang_up() noexcept;

    Deadline deadline;
    Clock::duration silence;                           // After which the software device is tried.
    std::shared_ptr<provider::Connection> software{};  // While it is being dialed.
    std::uint32_t attempt = 0;                         // Its number.
    std::optional<provider::Event> failure{};          // The adapter's, held back meanwhile.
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
  void report_address_error();
  std::optional<provider::Event> continue_connecting(QueuedEvent& queued);

  // fallback.cpp has these.
  [[nodiscard]] std::shared_ptr<provider::Connection> open_in_software() const;
  void resolve_in_software(const Error& adapter_error);
  void allow_fallback(Deadline deadline);
  std::optional<provider::Event> on_adapter_event(Fallback& fallback, provider::Event event);
  /// Returns whether an answer is to come.
  bool dial_software(Fallback& fallback) noexcept;
  std::optional<provider::Event> on_software_dialed(Fallback& fallback, const provider::Event& event);
  void end_fallback() noexcept;
  /// With any detour in its reason, and in the log.
  [[nodiscard]] provider::Path path_of(const provider::Connection& connection) const;

  const ConnectionOptions options_;
  std::shared_ptr<EventSink> sink_;
  std::atomic<std::uint64_t> context_ = 0;

  mutable std::mutex mutex_;  // Guards all below, and so makes calls to the provider one at a time.
  Stage stage_ = Stage::fresh;
  Facts facts_;
  std::optional<cm::Binding> binding_;
  std::shared_ptr<provider::Connection> connection_;
  base::Candidates untried_;
  Deadline resolve_deadline_;
  SocketAddress destination_;      // The address that is being tried,
  Deadline destination_deadline_;  // and the end of its share of the time.
  std::uint32_t attempts_ = 0;     // How many connections a client has opened,
  std::uint32_t attempt_ = 0;      // and which of them connection_ is.
  bool can_fall_back_ = false;
  bool has_tried_software_ = false;
  std::optional<Fallback> fallback_;
  std::optional<Error> refusal_;  // Set if it has tcp only because nothing listened on either transport.
  std::string detour_;            // Why the adapter was given up.
  BacklogPlace backlog_place_;
  Errc close_result_ = Errc::none;
};

}  // namespace verbena::detail
