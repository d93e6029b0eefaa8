#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "provider/software/connect/dialer.hpp"
#include "provider/software/connect/manager.hpp"

namespace verbena::software {

class CmId;

/// The reasons of InfiniBand's REJ that we give.
enum class RejectReason : std::uint16_t {
  none = 0,
  no_resources = 3,
  timeout = 4,
  no_listener = 8,
  by_program = 28,
  vendor_option = 35,
};

struct CmEvent {
  enum class Type : std::uint8_t {
    reached,  ///< After reach(). With Errc::refused if it is known already that nothing listens.
    request,  ///< For a listener.
    reply,    ///< The program is to ready its queue pair, and then to call establish().
    established,
    rejected,
    unreachable,  ///< No answer came.
    failed,
    queue_pair_failed,  ///< One that the manager drives.
    disconnected,
    time_wait_over,
    of_device,  ///< If that ends the id, the usual event for its end follows.
  };

  Type type;
  std::optional<Error> error{};
  RejectReason reason = RejectReason::none;
  PrivateData private_data{};
  std::unique_ptr<CmId> request{};
  DeviceEvent device_event{};
};

/// One listener, or one end of a connection, with the states and messages of InfiniBand's connection manager.
/// It needs the device's lock, also to be destroyed, which tells the peer what the kernel would.
///
/// Outside TCP's port space it only exchanges addresses: the program moves its queue pair, which the port
/// then links as any other. In TCP's port space it drives the queue pair itself, as iWARP's manager does, and
/// the connection ends with the link. There, the handshake with another host is MPA's, whose socket becomes
/// the link. A client outside that space that finds no listener in its own tries MPA too, and then has its
/// queue pair driven from establish() on.
class CmId {
 public:
  enum class State : std::uint8_t {
    idle,
    bound,
    listening,
    address_resolved,
    reaching,
    route_resolved,
    request_sent,  ///< Or about to be.
    request_received,
    reply_sent,
    reply_received,
    established,
    disconnect_sent,
    disconnect_received,
    time_wait,
    ended,
  };

  struct Setup {
    PortSpace space = PortSpace::tcp;
    ConnectionOptions options{};
    /// A request only looks a datagram queue pair up, and the reply ends it.
    bool is_datagram = false;
    /// A client that finds no listener tries again for 0.1 s. Programs such as qperf tell a client their port
    /// before they listen, which a fabric's delays forgive.
    bool is_patient = false;
    /// For a listener on a wildcard: the device that a request for this address is of, if not the manager's.
    DeviceCore* (*device_serving)(const SocketAddress& address) = nullptr;
  };

  /// It only queues the event. It neither calls nor destroys this id, but may call one that comes with a
  /// request.
  using Handler = std::function<void(CmEvent event)>;

  static constexpr std::uint32_t any_backlog = UINT32_MAX;
  /// About as long as the kernel tries.
  static constexpr std::chrono::seconds usual_timeout{69};

  CmId(Manager& manager, const Setup& setup);
  CmId(const CmId&) = delete;
  CmId& operator=(const CmId&) = delete;
  ~CmId();

  void set_handler(Handler handler) noexcept { handler_ = std::move(handler); }
  [[nodiscard]] Setup& setup() noexcept { return setup_; }
  [[nodiscard]] const Setup& setup() const noexcept { return setup_; }
  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool is_client() const noexcept { return is_client_; }
  [[nodiscard]] bool drives_queue_pair() const noexcept {
    return setup_.space == PortSpace::tcp || has_found_iwarp_;
  }
  /// Without its device.
  [[nodiscard]] const provider::Path& path() const noexcept { return path_; }
  [[nodiscard]] Host peer_host() const;
  [[nodiscard]] Peer other_end() const;
  /// The one whose port it uses. See Setup::device_serving.
  [[nodiscard]] const DeviceCore& device() const noexcept { return *device_; }
  /// What each side has said. Until this one has answered a request, it is taken to grant all that was asked.
  [[nodiscard]] const Proposal& own() const noexcept { return own_; }
  [[nodiscard]] const Proposal& peer() const noexcept { return peer_; }

  // A call in the wrong state throws Errc::invalid_state.

  void bind(const SocketAddress& address, PortTable::Holder holder = PortTable::Holder::program);
  /// While `backlog` requests have not been taken, others wait.
  void listen(std::uint32_t backlog);
  void note_request_taken() noexcept;

  /// Binds, unless it is bound. Throws Errc::unreachable if there is no route, and then stays as it was.
  void resolve_address(const SocketAddress& destination);
  void resolve_route();
  /// In place of those two: finds the listener, and so the transport, before connect().
  void reach(const std::optional<SocketAddress>& source, const SocketAddress& destination, Deadline deadline);

  void connect(Proposal proposal, Deadline deadline);
  /// Deals with all that the peer has said so far.
  void catch_up() noexcept;
  void accept(Proposal proposal);
  void reject(const PrivateData& private_data, RejectReason reason = RejectReason::by_program);
  void establish();
  /// Data has come before the client's ready-to-use. Returns false if that has come by now.
  bool notify();
  /// Between accept() and the client's ready-to-use, it takes effect once that has come.
  void disconnect();

 private:
  friend class Manager;
  using Kind = message::Management::Kind;

  /// What a driven queue pair has to say. It is filled under that one's lock.
  struct LinkNews {
    std::mutex mutex;
    std::optional<Error> failure;
    std::optional<provider::Event> end;
  };
  struct Listening {
    std::list<Switchboard::Door> doors;
    std::optional<Switchboard::Door> sign;
    std::uint32_t places = 0;
    std::deque<std::unique_ptr<CmId>> held;
    std::vector<std::unique_ptr<CmId>> cut_off;  // Requests that have come during a partition.
    base::Descriptor for_earlier_release;
  };

  // cm_id.cpp
  void require(State wanted, std::string_view operation, std::string_view otherwise) const;
  /// Returns whether the handler took it.
  bool raise(CmEvent event) noexcept;
  /// These two tell the observers of a message, or of what stands for it in MPA.
  void tell_sent(Kind kind, const PrivateData& private_data = {},
                 RejectReason reason = RejectReason::none) const noexcept {
    tell(kind, private_data, reason, true);
  }
  void tell_taken(Kind kind, const PrivateData& private_data = {},
                  RejectReason reason = RejectReason::none) const noexcept {
    tell(kind, private_data, reason, false);
  }
  void tell(Kind kind, const PrivateData& private_data, RejectReason reason, bool is_own) const noexcept;
  void on_timer(base::Reactor::Timer timer) noexcept;
  void on_deadline();
  /// Runs `step`, and ends the connection with what that throws.
  template <typename Step>
  void run(Step step) noexcept {
    try {
      step();
    } catch (...) {
      fail_for_exception();
    }
  }
  void fail_for_exception() noexcept;
  /// Ends a connection that was never established.
  void fail(CmEvent event) noexcept;
  /// Tells the peer that this end has gone, if it has not been told.
  void take_leave(RejectReason reason) noexcept;
  void hang_up(State next) noexcept;

  // cm_listening.cpp
  void open_doors(Listening& listening);
  void put_up_sign(Listening& listening);
  void take_request(Session& session, message::Management request);
  void take_request(Acceptor::Caller caller);
  void admit(std::unique_ptr<CmId> request);
  void release_held();
  void turn_away_earlier_release() noexcept;

  // cm_connecting.cpp
  void dial(TransportSet allowed);
  void advance_dial();
  void on_dial_failed(const Error& error);
  void send_request();
  void on_refused(const Error& error, bool was_in_session);
  void send(Kind kind, RejectReason reason = RejectReason::none,
            const PrivateData& private_data = {}) noexcept;
  void take(message::Management message);
  void on_reply(Proposal proposal);
  void on_ready_to_use();
  void on_reject(RejectReason reason, PrivateData private_data);
  void on_disconnect_request(const std::optional<Error>& error);
  void on_session_lost(const Error& error);
  /// The peer has answered this end's disconnect, unless there is an `error`.
  void on_disconnected(std::optional<Error> error);
  void enter_time_wait() noexcept;

  // cm_faults.cpp
  /// run(), at once or else when the id is no longer cut off.
  void run_when_reachable(std::function<void()> step) noexcept;
  [[nodiscard]] bool is_bound_to(const DeviceCore& device) const noexcept;
  void follow_partition();
  void admit_mended_requests();
  void undergo(DeviceEvent event);
  void break_connection();

  // cm_driving.cpp
  [[nodiscard]] std::shared_ptr<QueuePair> queue_pair() const noexcept;
  std::shared_ptr<QueuePair> start_queue_pair(SendTerms terms) const;
  QueuePair::Attachment make_attachment();
  void link_through_session();
  void take(const iwarp::Handshake::Step& step);
  void link_through_handshake();
  void end_link(const std::optional<Error>& error);
  void take_link_news() noexcept;
  void on_link_ended(std::optional<Error> error) noexcept;

  Manager& manager_;
  const DeviceCore* device_ = &manager_.switchboard().device();
  Setup setup_;
  Handler handler_;
  State state_ = State::idle;
  bool is_client_ = true;
  provider::Path path_;
  std::optional<SocketAddress> source_;
  Proposal own_;
  Proposal peer_;
  std::optional<PortTable::Binding> binding_;
  std::unique_ptr<Listening> listening_;

  Session::Use session_;
  std::optional<std::uint32_t> connection_;  // While it is in the manager's table.
  std::unique_ptr<iwarp::Handshake> handshake_;
  std::shared_ptr<LinkNews> link_news_;

  SendTerms link_terms_;

  bool is_cut_off_ = false;
  std::function<void()> put_off_;  // These two wait for the end of that.
  std::vector<message::Management> unheard_;

  bool is_dialing_ = false;
  bool has_found_iwarp_ = false;  // Outside TCP's port space.
  bool is_to_disconnect_ = false;
  bool has_been_hung_up_on_ = false;
  bool has_seen_sign_ = false;  // In the latest dial.
  std::uint8_t redials_ = 0;
  std::uint8_t mpa_revision_ = 2;
  Deadline dialed_at_;
  Deadline deadline_ = Deadline::max();
  Watch watch_;
  std::unique_ptr<Dialer> dialer_;
};

}  // namespace verbena::software
