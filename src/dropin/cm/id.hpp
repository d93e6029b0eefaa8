#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "dropin/cm/api.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/connect/cm_id.hpp"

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

/// What stands behind an `rdma_cm_id`: the face of one of the manager's ids. As librdmacm does, it moves the
/// id's own queue pair with ibv_modify_qp(). The lock of its home's device guards the members below, and is
/// not held around a verb.
struct Id final : Behind<Id, rdma_cm_id>, EventSource {
  using State = software::CmId::State;

  struct Membership {
    ibv_gid gid;
    bool receives;
  };

  /// With no `channel`, its calls block. These need the lock of the adapter's device.
  Id(const Adapter& its_adapter, std::unique_ptr<software::CmId> its_core, rdma_event_channel* channel,
     void* context, rdma_port_space space);
  void use_channel(rdma_event_channel* chosen);
  /// It gets no more events, and those that wait are dropped.
  void close() noexcept;
  void raise(std::unique_ptr<CmEvent> raised);
  void raise(rdma_cm_event_type type, int status = 0) {
    raise(std::make_unique<CmEvent>(*this, type, status));
  }
  /// The same, when its queue pair has completions that the program has yet to poll.
  void raise_after_completions(std::unique_ptr<CmEvent> raised);
  /// Makes it an id of `chosen`, with the same options. It is idle, or bound to a wildcard, and no lock is
  /// held.
  void move_to(const Adapter& chosen);
  /// The attributes that lead to its peer.
  [[nodiscard]] ibv_ah_attr peer_attributes() const;
  /// Shows the program its device and addresses, as far as it has them.
  void show_route();

  [[nodiscard]] std::unique_lock<std::mutex> lock() const { return home->device().lock(); }
  [[nodiscard]] bool is_datagram() const noexcept { return qp_type == IBV_QPT_UD; }

  software::Presence presence{software::instruments(), "an id of the connection manager", this};
  const Adapter* adapter;  // Which the program sees, and has the queue pair.
  // Whose manager has `core`. It is another only for a request to a listener on a wildcard.
  const Adapter* home = adapter;
  std::weak_ptr<software::QueuePair> foreign_queue_pair;  // Set then, since that manager cannot find it.
  std::unique_ptr<software::CmId> core;
  std::shared_ptr<CmEvents> events;
  rdma_event_channel* own_channel = nullptr;  // If its calls block.
  ibv_sa_path_rec path{};
  ibv_ece vendor_options{};
  std::optional<software::Watch> hidden_event;  // Its timer reveals the event.
  std::uint8_t ack_timeout = 14;
  bool is_unanswered = false;            // A request has no events until the program has accepted it.
  std::atomic<bool> is_removed = false;  // Its device has been. This needs no lock.
  bool has_connect_error = false;        // The program has been told that it is over.
  std::optional<ibv_qp_init_attr> accepted_attributes;  // For the queue pairs that rdma_get_request() makes.
  std::map<SocketAddress, Membership> groups;
};

/// For a sanitizer: an event comes after the calls that led to it.
inline constinit char id_calls = 0;

/// The context that all ids on an adapter share, and its default domain.
ibv_context* shared_context(const Adapter& adapter);
ibv_pd* default_domain(const Adapter& adapter);

SocketAddress address_from(const sockaddr* native);
/// Turns an event of the manager's into the program's. It runs under the lock.
void on_event(Id& id, software::CmEvent event);
/// What librdmacm does with an event before the program gets it. Returns false if that is not to get it.
bool prepare_event(CmEvent& event);
/// Its part in a join: attaches the queue pair that the id has by now.
void attach_for_join(CmEvent& event);
/// Moves the id's own queue pair, if it has one, to `state`. Throws if it cannot. A depth replaces the id's.
void move_queue_pair(Id& id, ibv_qp_state state, std::optional<std::uint8_t> depth = {});

/// Waits for the event of an id whose calls block, and returns what the call is to.
int await_outcome(rdma_cm_id* native);

/// Runs `step(id)`, and returns 0 or -1.
template <typename Step>
int unlocked_id_call(const char* call, rdma_cm_id* native, Step step) noexcept {
  base::publish_for_sanitizer(&id_calls);
  return system_call(call, [&] {
    describe_call("id={}", fmt::ptr(native));
    Id& id = own<Id>(native);
    // The kernel closes such an id. Only librdmacm's own part of it is left to be taken apart.
    if (id.is_removed && std::string_view(call) != "rdma_destroy_qp") {
      decline(ENXIO, "the id's device has been removed");
    }
    step(id);
  });
}

/// The same under the id's lock.
template <typename Step>
int id_call(const char* call, rdma_cm_id* native, Step step) noexcept {
  return unlocked_id_call(call, native, [&](Id& id) {
    const auto lock = id.lock();
    step(id);
  });
}

/// id_call() for a step that ends in an event.
template <typename Step>
int event_call(const char* call, rdma_cm_id* native, Step step) {
  return id_call(call, native, step) == 0 ? await_outcome(native) : -1;
}

}  // namespace verbena::dropin
