// Connecting, accepting and disconnecting, in the steps of librdmacm.

#include <algorithm>

#include "base/scope_exit.hpp"
#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

using State = Id::State;

/// The most private data in the look-up of a datagram queue pair, and in its answer.
constexpr std::size_t max_lookup_private_data = 180;
constexpr std::size_t max_lookup_reply_private_data = 136;

/// On InfiniBand, that much arrives whatever was sent.
std::size_t room_for(const Id& id, std::size_t of_connection, std::size_t of_lookup) noexcept {
  return id.is_datagram() ? of_lookup : of_connection;
}

void check_private_data(const Id& id, std::size_t size, std::size_t most) {
  if (size > most && !id.adapter->is_iwarp()) {
    refuse(EINVAL, "there are {} bytes of private data, and the limit is {}", size, most);
  }
}

PrivateData private_data_from(const Id& id, const void* bytes, std::size_t size, std::size_t most) {
  check_private_data(id, size, most);
  return bytes != nullptr ? PrivateData(std::span(static_cast<const std::byte*>(bytes), size))
                          : PrivateData();
}

/// `unasked` stands in for RDMA_MAX_RESP_RES or RDMA_MAX_INIT_DEPTH.
std::uint8_t checked_depth(const Id& id, const char* name, std::uint8_t depth, std::uint64_t limit,
                           std::uint8_t unasked) {
  if (id.ps == RDMA_PS_TCP && depth > limit && depth != RDMA_MAX_RESP_RES) {
    refuse(EINVAL, "{} is {}, and the limit is {}", name, depth, limit);
  }
  return depth != RDMA_MAX_RESP_RES ? depth
                                    : static_cast<std::uint8_t>(std::min<std::uint64_t>(unasked, limit));
}

software::Proposal proposal_from(const Id& id, const rdma_conn_param* given,
                                 const ConnectionParameters& unasked, std::size_t most_private_data) {
  const rdma_conn_param defaults{.private_data = nullptr,
                                 .private_data_len = 0,
                                 .responder_resources = RDMA_MAX_RESP_RES,
                                 .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                 .flow_control = 0,
                                 .retry_count = retry_forever,
                                 .rnr_retry_count = retry_forever,
                                 .srq = 0,
                                 .qp_num = 0};
  if (given == nullptr && id.qp == nullptr && id.ps == RDMA_PS_TCP) {
    refuse(EINVAL, "an id with no queue pair of its own needs conn_param, for its qp_num");
  }
  const rdma_conn_param& chosen = given != nullptr ? *given : defaults;
  describe_call(
      ", responder_resources={}, initiator_depth={}, retry_count={}, rnr_retry_count={}, private_data_len={}",
      chosen.responder_resources, chosen.initiator_depth, chosen.retry_count, chosen.rnr_retry_count,
      chosen.private_data_len);
  const settings::AdapterLimits& limits = id.adapter->limits();
  return {
      .parameters = {.private_data = private_data_from(id, chosen.private_data, chosen.private_data_len,
                                                       most_private_data),
                     .initiator_depth = checked_depth(id, "initiator_depth", chosen.initiator_depth,
                                                      limits.max_qp_init_rd_atom, unasked.initiator_depth),
                     .responder_resources =
                         checked_depth(id, "responder_resources", chosen.responder_resources,
                                       limits.max_qp_rd_atom, unasked.responder_resources),
                     .retry_count = std::min(chosen.retry_count, retry_forever),
                     .receiver_not_ready_retries = std::min(chosen.rnr_retry_count, retry_forever)},
      .queue_pair = (id.qp != nullptr ? id.qp->qp_num : chosen.qp_num) & software::multicast_queue_pair,
      .datagram_key = RDMA_UDP_QKEY,
      .vendor = id.vendor_options.vendor_id,
      .vendor_options = id.vendor_options.options,
      .ack_timeout = id.ack_timeout,
      .path_mtu = static_cast<std::uint8_t>(id.adapter->port().mtu()),
      .is_reliable = id.qp_type != IBV_QPT_UC,
      .has_flow_control = chosen.flow_control != 0,
      .shares_receives = id.qp != nullptr ? id.qp->srq != nullptr : chosen.srq != 0};
}

/// An event that tells what the peer has said.
std::unique_ptr<CmEvent> event_from_peer(Id& id, rdma_cm_event_type type, const PrivateData& private_data,
                                         std::size_t padded_size) {
  auto event = std::make_unique<CmEvent>(id, type);
  const software::Proposal& peer = id.core->peer();
  const bool is_request = type == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (!id.is_datagram()) {
    event->param.conn = {.private_data = nullptr,
                         .private_data_len = 0,
                         .responder_resources = peer.parameters.initiator_depth,
                         .initiator_depth = peer.parameters.responder_resources,
                         .flow_control = static_cast<std::uint8_t>(peer.has_flow_control),
                         .retry_count = is_request ? peer.parameters.retry_count : std::uint8_t{0},
                         .rnr_retry_count = peer.parameters.receiver_not_ready_retries,
                         .srq = static_cast<std::uint8_t>(peer.shares_receives),
                         .qp_num = peer.queue_pair};
  } else if (!is_request) {
    event->param.ud.ah_attr = id.peer_attributes();
    event->param.ud.qp_num = peer.queue_pair;
    event->param.ud.qkey = peer.datagram_key;
  }
  event->set_private_data(private_data, padded_size);
  return event;
}

void on_request(Id& listener, software::CmEvent request) {
  auto id = std::make_unique<Id>(*listener.adapter, std::move(request.request),
                                 listener.own_channel != nullptr ? nullptr : listener.channel, nullptr,
                                 listener.ps);
  base::ScopeExit undo([&] { id->close(); });
  id->adapter = &*std::ranges::find(
      Adapter::all(), &id->core->device(),
      [](const Adapter& adapter) -> const software::DeviceCore* { return &adapter.device(); });
  id->is_unanswered = true;
  id->qp_type = id->core->peer().is_reliable ? listener.qp_type : IBV_QPT_UC;
  id->ack_timeout = listener.ack_timeout;
  id->show_route();
  auto event = event_from_peer(*id, RDMA_CM_EVENT_CONNECT_REQUEST, request.private_data,
                               room_for(*id, max_connect_private_data, max_lookup_private_data));
  event->listen_id = event->source = &listener;
  listener.raise(std::move(event));
  undo.dismiss();
  static_cast<void>(id.release());  // NOLINT(bugprone-unused-return-value): it is the program's.
}

// Correct programs are turned down, and try again until a server is up. Only a remedy makes that news.
void explain(const Id& id, const software::CmEvent& event) {
  const Error& error = event.error.value();
  const bool is_refused = error.code() == Errc::refused;
  if (is_refused && software::is_own_address(id.core->path().remote) &&
      software::names::is_of_another_release(id.core->path().remote.port())) {
    base::log(LogLevel::warning, "{}: {}", error.operation(), software::names::release_mismatch);
  } else if (is_refused && !error.remedy().empty()) {
    base::log(LogLevel::warning, "{}: {}", error.operation(), software::needs_network_for_other_user);
  } else {
    base::log(event.type == software::CmEvent::Type::rejected ? LogLevel::info : LogLevel::warning, "{}",
              error.what());
  }
}

void on_failure(Id& id, const software::CmEvent& event) {
  using software::RejectReason;
  explain(id, event);
  const bool is_rejected = event.type == software::CmEvent::Type::rejected;
  std::unique_ptr<CmEvent> raised;
  if (is_rejected && id.is_datagram()) {
    constexpr int unsupported = 1;  // The statuses of a SIDR reply.
    constexpr int rejected = 2;
    raised = std::make_unique<CmEvent>(id, RDMA_CM_EVENT_UNREACHABLE,
                                       event.reason == RejectReason::no_listener ? unsupported : rejected);
  } else if (is_rejected) {
    raised = std::make_unique<CmEvent>(
        id, RDMA_CM_EVENT_REJECTED, id.adapter->is_iwarp() ? -ECONNREFUSED : static_cast<int>(event.reason));
  } else if (event.type == software::CmEvent::Type::unreachable) {
    return id.raise(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  } else {
    return id.raise(RDMA_CM_EVENT_CONNECT_ERROR, -errno_of(event.error.value().code()));
  }
  raised->set_private_data(event.private_data,
                           room_for(id, max_reject_private_data, max_lookup_reply_private_data));
  id.raise(std::move(raised));
}

void on_device_event(Id& id, software::DeviceEvent event) {
  const bool removes = event == software::DeviceEvent::removal;
  id.is_removed = id.is_removed || removes;
  if (!id.is_unanswered && (removes || event == software::DeviceEvent::address_change)) {
    id.raise(removes ? RDMA_CM_EVENT_DEVICE_REMOVAL : RDMA_CM_EVENT_ADDR_CHANGE);
  }
}

/// The smaller of the two ports', if the peer has told of its own.
ibv_mtu path_mtu_of(const Id& id) {
  const ibv_mtu own = id.adapter->port().mtu();
  const std::uint8_t peers = id.core->peer().path_mtu;
  return peers != 0 && peers < own ? static_cast<ibv_mtu>(peers) : own;
}

/// As rdma_init_qp_attr() in the kernel.
int fill_attributes(const Id& id, ibv_qp_state state, ibv_qp_attr& attributes) {
  attributes = {};
  attributes.qp_state = state;
  attributes.port_num = port_number;
  const software::CmId& core = *id.core;
  const ConnectionParameters& own = core.own().parameters;
  if (id.adapter->is_iwarp()) {
    attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    return state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS;
  }
  if (id.is_datagram()) {
    attributes.qkey = RDMA_UDP_QKEY;
    return IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY
                                                 : (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0));
  }
  if (core.state() == State::listening) {
    refuse(EINVAL, "the id listens; a queue pair belongs on the id of a request");
  }
  if (state == IBV_QPS_INIT && core.state() <= State::established) {
    const unsigned responses =
        own.responder_resources != 0 ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0;
    attributes.qp_access_flags =
        core.state() >= State::request_sent ? IBV_ACCESS_REMOTE_WRITE | responses : 0;
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  }
  if (core.state() < State::request_received || core.state() > State::established) {
    core.state() < State::request_received
        ? refuse(EINVAL, "the peer is not known until its request or response has come")
        : decline(EINVAL, "the peer has gone");
  }
  const bool is_reliable = id.qp_type != IBV_QPT_UC;
  if (state == IBV_QPS_RTR) {
    attributes.ah_attr = id.peer_attributes();
    attributes.path_mtu = path_mtu_of(id);
    attributes.dest_qp_num = core.peer().queue_pair & software::multicast_queue_pair;
    attributes.rq_psn = core.own().first_psn;
    attributes.max_dest_rd_atomic = own.responder_resources;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  attributes.sq_psn = core.peer().first_psn;
  attributes.timeout = id.ack_timeout;
  attributes.retry_cnt = own.retry_count;
  attributes.rnr_retry = core.peer().parameters.receiver_not_ready_retries;
  attributes.max_rd_atomic = own.initiator_depth;
  return IBV_QP_STATE | IBV_QP_SQ_PSN |
         (is_reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
}

bool has_unpolled_completions(const Id& id) {
  std::shared_ptr<software::QueuePair> queue_pair = id.foreign_queue_pair.lock();
  if (!queue_pair && id.core) {
    queue_pair = id.home->device().port().find(id.core->own().queue_pair);
  }
  bool has_some = false;
  if (queue_pair) {
    queue_pair->look([&](const software::Engine& engine, const software::Link* /*link*/) {
      has_some = engine.owes_completion() || !engine.send_completions().is_drained() ||
                 !engine.receive_completions().is_drained();
    });
  }
  return has_some;
}

void fail_queue_pair(Id& id) noexcept {
  status_call("ibv_modify_qp", [&] { move_queue_pair(id, IBV_QPS_ERR); }, Caller::library);
}

/// Returns 0 or the `errno`.
int take_response(Id& id) noexcept {
  const auto establish = [&] {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      move_queue_pair(id, state);
    }
    if (const auto lock = id.lock(); id.core) {
      id.core->establish();
    }
  };
  return status_call("rdma_connect", establish, Caller::library);
}

int reject_request(rdma_cm_id* native, const void* bytes, std::uint8_t size, software::RejectReason reason) {
  return id_call("rdma_reject", native, [&](Id& id) {
    if (id.is_unanswered && id.core->state() == State::ended) {
      decline(EINVAL, "the client has gone, or has been rejected already");
    }
    id.core->reject(private_data_from(id, bytes, size,
                                      room_for(id, max_reject_private_data, max_lookup_reply_private_data)),
                    reason);
  });
}

void check_has_no_queue_pair(const Id& id) {
  if (id.qp != nullptr) {
    refuse(EINVAL, "it is for an id with no queue pair of its own");
  }
}

}  // namespace

void move_queue_pair(Id& id, ibv_qp_state state, std::optional<std::uint8_t> depth) {
  if (id.qp == nullptr) {
    return;
  }
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = IBV_QP_STATE;
  if (const auto lock = id.lock(); state != IBV_QPS_ERR) {
    mask = id.core ? fill_attributes(id, state, attributes) : mask;
  }
  attributes.max_dest_rd_atomic = depth.value_or(attributes.max_dest_rd_atomic);
  attributes.max_rd_atomic = depth.value_or(attributes.max_rd_atomic);
  QueuePair::of(*id.qp).modify(attributes, mask);
}

void on_event(Id& id, software::CmEvent event) {
  using Type = software::CmEvent::Type;
  if (event.type == Type::request) {
    on_request(id, std::move(event));
  } else if (event.type == Type::of_device) {
    on_device_event(id, event.device_event);
  } else if (id.is_unanswered || id.is_removed) {
    return;
  } else if (event.type == Type::reply || (event.type == Type::established && id.core->is_client())) {
    id.show_route();
    id.raise(event_from_peer(
        id, event.type == Type::reply ? RDMA_CM_EVENT_CONNECT_RESPONSE : RDMA_CM_EVENT_ESTABLISHED,
        event.private_data, room_for(id, max_accept_private_data, max_lookup_reply_private_data)));
  } else if (event.type == Type::established || event.type == Type::disconnected) {
    if (const auto queue_pair = id.foreign_queue_pair.lock()) {
      queue_pair->catch_up();  // On a wire, what the peer sent before has come before.
    }
    const bool has_ended = event.type == Type::disconnected;
    auto raised =
        std::make_unique<CmEvent>(id, has_ended ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_ESTABLISHED);
    raised->status = event.error && event.error->code() == Errc::timed_out ? -ETIMEDOUT : 0;
    if (has_ended && has_unpolled_completions(id)) {
      return id.raise_after_completions(std::move(raised));
    }
    id.raise(std::move(raised));
  } else if (event.type == Type::time_wait_over) {
    if (id.own_channel == nullptr) {
      id.raise(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    }
  } else if (event.type != Type::queue_pair_failed) {
    on_failure(id, event);
  }
}

bool prepare_event(CmEvent& event) {
  Id& id = *event.source;
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    event.id->context = id.context;
    const auto lock = id.lock();
    if (id.core) {
      id.core->note_request_taken();
    }
  } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id.qp != nullptr) {
    event.status = take_response(id) == 0 ? 0 : -1;  // librdmacm passes no `errno` on.
    event.event = event.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
    id.has_connect_error = event.status != 0;
    if (id.has_connect_error) {
      fail_queue_pair(id);
    }
  } else if (event.event == RDMA_CM_EVENT_REJECTED || event.event == RDMA_CM_EVENT_DISCONNECTED) {
    if (event.event == RDMA_CM_EVENT_REJECTED) {
      fail_queue_pair(id);
    }
    return !id.has_connect_error;
  } else if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    attach_for_join(event);
  }
  return true;
}

extern "C" {

int rdma_connect(rdma_cm_id* native, rdma_conn_param* parameters) {
  return event_call("rdma_connect", native, [&](Id& id) {
    id.core->setup().is_datagram = id.is_datagram();
    id.core->connect(
        proposal_from(id, parameters, {.initiator_depth = UINT8_MAX, .responder_resources = UINT8_MAX},
                      room_for(id, max_connect_private_data, max_lookup_private_data)),
        Clock::now() + software::CmId::usual_timeout);
  });
}

int rdma_accept(rdma_cm_id* native, rdma_conn_param* parameters) {
  const int failure = unlocked_id_call("rdma_accept", native, [&](Id& id) {
    auto lock = id.lock();
    if (id.core->state() != State::request_received) {
      id.is_unanswered ? decline(EINVAL, "the client has gone")
                       : refuse(EINVAL, "the id is not that of an unanswered request");
    }
    software::Proposal proposal = proposal_from(id, parameters, id.core->own().parameters, UINT8_MAX);
    lock.unlock();
    base::ScopeExit undo([&] {
      if (!id.is_datagram()) {
        fail_queue_pair(id);
      }
    });
    if (!id.is_datagram()) {
      move_queue_pair(id, IBV_QPS_INIT);
      move_queue_pair(id, IBV_QPS_RTR, proposal.parameters.responder_resources);
      move_queue_pair(id, IBV_QPS_RTS, proposal.parameters.initiator_depth);
    }
    const auto accepting = id.lock();
    // librdmacm leaves this check to the kernel, whose accept rejects the client if it fails.
    base::ScopeExit reject([&] {
      if (id.core->state() == State::request_received) {
        id.core->reject({});
      }
    });
    check_private_data(id, proposal.parameters.private_data.size(),
                       room_for(id, max_accept_private_data, max_lookup_reply_private_data));
    reject.dismiss();
    id.is_unanswered = false;
    proposal.vendor = id.core->peer().vendor;  // A reply is in the terms of the request.
    if (id.adapter != id.home && id.qp != nullptr) {
      id.foreign_queue_pair = QueuePair::of(*id.qp).core;
      QueuePair::of(*id.qp).core->name_peer(id.core->other_end());
    }
    id.core->accept(std::move(proposal));
    undo.dismiss();
  });
  return failure != 0 || Id::of(*native).is_datagram() ? failure : await_outcome(native);
}

int rdma_reject(rdma_cm_id* native, const void* bytes, std::uint8_t size) {
  return reject_request(native, bytes, size, software::RejectReason::by_program);
}

int rdma_establish(rdma_cm_id* native) {
  return id_call("rdma_establish", native, [](Id& id) {
    check_has_no_queue_pair(id);
    id.core->establish();
  });
}

int rdma_disconnect(rdma_cm_id* native) {
  bool has_event = false;
  const int failure = unlocked_id_call("rdma_disconnect", native, [&](Id& id) {
    auto lock = id.lock();
    // A link that the manager has made is closed in good order before the queue pair is flushed.
    if (!id.core->drives_queue_pair() || id.core->state() != State::established) {
      lock.unlock();
      move_queue_pair(id, IBV_QPS_ERR);
      lock.lock();
    }
    if (id.core->state() == State::listening) {
      return;  // The kernel finds nothing to send, and says nothing of that.
    }
    if (id.core->state() < State::request_sent) {
      decline(EINVAL, "the id is not connected");
    }
    has_event = id.core->state() == State::established || !id.events->is_empty();
    id.core->disconnect();
  });
  return failure != 0 || !has_event ? failure : await_outcome(native);
}

int rdma_init_qp_attr(rdma_cm_id* native, ibv_qp_attr* attributes, int* mask) {
  return id_call("rdma_init_qp_attr", native, [&](const Id& id) {
    if (const unsigned state = raw_value(required(attributes).qp_state);
        state < IBV_QPS_INIT || state > IBV_QPS_RTS || id.verbs == nullptr) {
      refuse(EINVAL, "qp_state must be INIT, RTR or RTS, and the id must have a device");
    }
    required(mask) = fill_attributes(id, attributes->qp_state, *attributes);
  });
}

int rdma_notify(rdma_cm_id* native, ibv_event_type event) {
  return id_call("rdma_notify", native, [&](Id& id) {
    if (raw_value(event) != IBV_EVENT_COMM_EST) {
      decline(EINVAL, "the event is not IBV_EVENT_COMM_EST");
    }
    if (!id.core->notify()) {
      decline(EISCONN, "the connection is established already");
    }
  });
}

int rdma_reject_ece(rdma_cm_id* native, const void* bytes, std::uint8_t size) {
  return reject_request(native, bytes, size, software::RejectReason::vendor_option);
}

int rdma_set_local_ece(rdma_cm_id* native, ibv_ece* options) {
  return id_call("rdma_set_local_ece", native, [&](Id& id) {
    check_has_no_queue_pair(id);
    if (required(options).vendor_id == 0 || options->comp_mask != 0) {
      decline(EINVAL, "vendor_id is 0, or comp_mask is not");
    }
    id.vendor_options = *options;
  });
}

int rdma_get_remote_ece(rdma_cm_id* native, ibv_ece* options) {
  return id_call("rdma_get_remote_ece", native, [&](const Id& id) {
    check_has_no_queue_pair(id);
    const software::Proposal& peer = id.core->peer();
    required(options) = {.vendor_id = peer.vendor, .options = peer.vendor_options, .comp_mask = 0};
  });
}

}  // extern "C"

}  // namespace verbena::dropin
