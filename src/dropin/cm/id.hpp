#pragma once

#include <map>
#include <memory>
#include <optional>

#include "dropin/cm/api.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/connect/listener.hpp"

namespace verbena::dropin {

struct Id;

struct CmEvent : rdma_cm_event {
  CmEvent(Id& about, rdma_cm_event_type type, int its_status = 0);
  /// It arrives padded to `size`, as on InfiniBand.
  void set_private_data(const PrivateData& given, std::size_t size) noexcept;

  Id* source;  // Which waits for its acknowledgement: for a request, the listener.
  std::array<std::byte, UINT8_MAX> bytes{};
};

using CmEvents = EventQueue<std::unique_ptr<CmEvent>>;

struct CmChannel : Behind<CmChannel, rdma_event_channel> {
  std::shared_ptr<CmEvents> events;  // Null once it is destroyed. Guarded by lock_control().
};

/// What stands behind an `rdma_cm_id`. The background thread keeps it until it is destroyed, and it needs
/// lock_control().
struct Id final : Behind<Id, rdma_cm_id>, EventSource, base::Reactor::Client {
  enum class Stage : std::uint8_t {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    requested,
    connecting,  ///< Or accepting.
    responded,   ///< The program is to move its own queue pair, and then to call rdma_establish().
    established,
    disconnecting,
    ended,
    destroyed,
  };
  struct Membership {
    ibv_gid gid;
    bool is_attached;
  };

  /// With no `channel`, its calls block.
  static Id& create(rdma_event_channel* channel, void* context, rdma_port_space space);
  void use_channel(rdma_event_channel* chosen);
  void destroy() noexcept;

  [[nodiscard]] bool is_datagram() const noexcept { return ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB; }
  [[nodiscard]] software::shm::PortSpace port_space() const noexcept;
  [[nodiscard]] ConnectionOptions options() const;
  [[nodiscard]] SocketAddress local() const { return SocketAddress::from_native(route.addr.src_addr); }
  [[nodiscard]] SocketAddress remote() const { return SocketAddress::from_native(route.addr.dst_addr); }
  void expect(Stage wanted, const char* otherwise) const;
  /// Gives it the device.
  void set_device();
  void set_route(const SocketAddress& from, const SocketAddress& to);
  void raise(std::unique_ptr<CmEvent> raised) noexcept;
  void raise(rdma_cm_event_type type, int status = 0) {
    raise(std::make_unique<CmEvent>(*this, type, status));
  }

  /// Runs `step` on the background thread, under lock_control(), unless the id is destroyed by then. Needs no
  /// lock.
  static void later(const std::weak_ptr<Client>& id, std::function<void(Id&)> step);
  void on_timer(base::Reactor::Timer timer) override;

  Stage stage = Stage::idle;
  std::shared_ptr<CmEvents> events;
  rdma_event_channel* own_channel = nullptr;  // If its calls block.
  ibv_sa_path_rec path{};
  software::Host peer_host;
  bool ipv6_only = false;
  std::optional<std::uint8_t> traffic_class;
  std::uint8_t ack_timeout = 14;

  std::shared_ptr<software::Listener> listener;
  std::optional<ibv_qp_init_attr> accepted_attributes;  // For the queue pairs that rdma_get_request() makes.
  std::shared_ptr<const void> backlog_place;  // A listener's requests hold copies until they are answered.

  std::shared_ptr<software::Connection> connection;
  int redials = 0;
  software::Proposal mine;
  software::Proposal theirs;
  std::shared_ptr<software::Handshake> offered_handshake;  // Until the program's queue pair is in RTR.
  std::weak_ptr<software::QueuePair> linked;
  std::shared_ptr<software::QueuePair>
      stand_in;  // Has the link where the program gives no queue pair for it.

  std::map<SocketAddress, Membership> groups;
};

/// The context that all ids share, and its default domain.
ibv_context* shared_context();
ibv_pd* default_domain();

SocketAddress address_from(const sockaddr* native);
bool is_multicast(const SocketAddress& address) noexcept;
/// Moves the id's own queue pair on to `state`. Throws if it cannot.
void move_queue_pair(Id& id, ibv_qp_state state);
void on_request(Id& listener, std::shared_ptr<software::Connection> connection, const PrivateData& data);
/// Closes the connection or link, with no event.
void hang_up(Id& id) noexcept;

/// Waits for the event of an id whose calls block, and returns what the call is to.
int await_outcome(rdma_cm_id* native);

/// Runs `step(id)` under lock_control(), and returns 0 or -1.
template <typename Step>
int id_call(const char* call, rdma_cm_id* native, Step step) noexcept {
  return system_call(call, [&] {
    Id& id = own<Id>(native);
    const auto lock = lock_control();
    step(id);
  });
}

/// id_call() for a step that ends in an event.
template <typename Step>
int event_call(const char* call, rdma_cm_id* native, Step step) {
  return id_call(call, native, step) == 0 ? await_outcome(native) : -1;
}

}  // namespace verbena::dropin
