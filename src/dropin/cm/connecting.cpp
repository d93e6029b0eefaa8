// Connecting, accepting and disconnecting. The connection's own link carries the data, so the peer may be any
// that verbena talks to.

#include "dropin/cm/id.hpp"
#include "provider/software/software.hpp"

namespace verbena::dropin {
namespace {

// The statuses of RDMA_CM_EVENT_REJECTED.
constexpr int no_listener = 8;
constexpr int rejected_by_program = 28;

constexpr std::chrono::seconds connect_timeout{60};
constexpr std::chrono::seconds time_wait{2};
constexpr long most_unanswered_requests = 16384;

/// Programs such as qperf tell a client their port before they listen, which a fabric's delays forgive.
constexpr std::chrono::milliseconds redial_pause{10};
constexpr int most_redials = 10;

enum class IdTimer : std::uint8_t { redial, end_of_time_wait };

PrivateData private_data_from(const void* bytes, std::size_t size, std::size_t most) {
  if (size > most) {
    refuse(EINVAL, "there are {} bytes of private data, and the limit is {}", size, most);
  }
  return bytes != nullptr ? PrivateData(std::span(static_cast<const std::byte*>(bytes), size))
                          : PrivateData();
}

std::uint8_t checked_depth(const char* name, std::uint8_t depth) {
  if (depth > max_read_depth && depth != RDMA_MAX_RESP_RES) {
    refuse(EINVAL, "{} is {}, and the limit is {}", name, depth, max_read_depth);
  }
  return std::min(depth, max_read_depth);
}

/// Sets `id.mine`.
void take_parameters(Id& id, const rdma_conn_param* given, std::size_t most_private_data) {
  const rdma_conn_param defaults{.private_data = nullptr,
                                 .private_data_len = 0,
                                 .responder_resources = RDMA_MAX_RESP_RES,
                                 .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                 .flow_control = 0,
                                 .retry_count = 7,
                                 .rnr_retry_count = retry_forever,
                                 .srq = 0,
                                 .qp_num = 0};
  const rdma_conn_param& chosen = given != nullptr ? *given : defaults;
  id.mine = {
      .parameters = {.private_data =
                         private_data_from(chosen.private_data, chosen.private_data_len, most_private_data),
                     .initiator_depth = checked_depth("initiator_depth", chosen.initiator_depth),
                     .responder_resources = checked_depth("responder_resources", chosen.responder_resources),
                     .retry_count = std::min(chosen.retry_count, retry_forever),
                     .receiver_not_ready_retries = std::min(chosen.rnr_retry_count, retry_forever)},
      .queue_pair_number = id.qp != nullptr ? id.qp->qp_num : chosen.qp_num};
  const QueuePair* queue_pair = QueuePair::find(id.mine.queue_pair_number);
  id.mine.shares_receives = queue_pair != nullptr && queue_pair->qp_base.srq != nullptr;
}

/// An event that tells what the peer has said.
std::unique_ptr<CmEvent> event_from_peer(Id& id, rdma_cm_event_type type, std::size_t padded_size) {
  auto event = std::make_unique<CmEvent>(id, type);
  const ConnectionParameters& said = id.theirs.parameters;
  if (id.is_datagram()) {
    event->param.ud.ah_attr = attributes_for(id.peer_host);
    event->param.ud.qp_num = id.theirs.queue_pair_number;
    event->param.ud.qkey = RDMA_UDP_QKEY;
  } else {
    event->param.conn = {.private_data = nullptr,
                         .private_data_len = 0,
                         .responder_resources = said.initiator_depth,
                         .initiator_depth = said.responder_resources,
                         .flow_control = 1,
                         .retry_count = said.retry_count,
                         .rnr_retry_count = said.receiver_not_ready_retries,
                         .srq = static_cast<std::uint8_t>(id.theirs.shares_receives),
                         .qp_num = id.theirs.queue_pair_number};
  }
  event->set_private_data(said.private_data, padded_size);
  return event;
}

void on_disconnected(Id& id) {
  if (id.stage >= Id::Stage::responded && id.stage <= Id::Stage::disconnecting) {
    id.stage = Id::Stage::ended;
    id.raise(RDMA_CM_EVENT_DISCONNECTED);
    software::device_thread().set_timer(id, IdTimer::end_of_time_wait, Clock::now() + time_wait);
  }
}

void on_handshake_failed(Id& id, const provider::Event& failure, bool is_client) {
  if (id.stage != Id::Stage::requested && id.stage != Id::Stage::connecting) {
    return;
  }
  const bool was_refused = failure.error->code() == Errc::refused;
  if (was_refused && ++id.redials <= most_redials) {
    return software::device_thread().set_timer(id, IdTimer::redial, Clock::now() + redial_pause);
  }
  id.stage = Id::Stage::ended;
  const bool was_rejected = failure.type == EventType::rejected || !is_client;
  // Correct programs are turned down, and try again until a server is up. Only a remedy makes that news.
  base::log(was_rejected && failure.error->remedy().empty() ? LogLevel::info : LogLevel::warning, "{}{}",
            failure.error->cause().empty() ? failure.error->what()
                                           : failure.error->operation() + ": " + failure.error->cause(),
            was_refused && !failure.error->remedy().empty()
                ? "; only `verbena run --network` reaches another user"
                : "");
  if (was_rejected && !id.is_datagram()) {
    auto event = std::make_unique<CmEvent>(id, RDMA_CM_EVENT_REJECTED,
                                           was_refused ? no_listener : rejected_by_program);
    event->set_private_data(failure.private_data, max_reject_private_data);
    id.raise(std::move(event));
  } else if (failure.type == EventType::connect_error && !id.is_datagram()) {
    id.raise(RDMA_CM_EVENT_CONNECT_ERROR,
             failure.error->code() == Errc::limit_reached ? -ENOMEM : -ECONNRESET);
  } else {
    id.raise(RDMA_CM_EVENT_UNREACHABLE, was_rejected ? -ECONNREFUSED : -ETIMEDOUT);
  }
}

/// A queue pair that nobody posts to. It is there to see the link end.
std::shared_ptr<software::QueuePair> make_stand_in() {
  const auto completions = software::device()->create_completion_queue({.capacity = 1});
  return software::QueuePair::create({.domain = Domain::of(*default_domain()).domain,
                                      .send_completions = completions,
                                      .receive_completions = completions,
                                      .limits = {.sends = 1}},
                                     0);
}

void attach_link(Id& id, QueuePair* own_queue_pair, software::Handshake& handshake,
                 const software::SendTerms& terms) {
  std::shared_ptr<software::QueuePair> target;
  if (own_queue_pair != nullptr) {
    own_queue_pair->set_link_terms(terms);
    target = own_queue_pair->connected;
  } else {
    target = id.stand_in = make_stand_in();
    target->start(terms);
    target->set_remote_access(Access::none);
  }
  id.linked = target;
  const auto on_event = [weak = id.weak_from_this()](const provider::Event& event) {
    if (event.type == EventType::disconnected) {
      Id::later(weak, on_disconnected);
    }
  };
  // As on InfiniBand, the queue pair stays as it is until its owner disconnects too.
  target->attach([&](software::LinkHost& host) { return handshake.make_link(host); },
                 {.peer_name = id.remote().to_string(),
                  .on_loss = software::QueuePair::OnLoss::stay_ready,
                  .handler = on_event});
}

void offer_link(Id& id, std::shared_ptr<software::Handshake> handshake, const software::SendTerms& terms) {
  QueuePair* const queue_pair = QueuePair::find(id.mine.queue_pair_number);
  if (queue_pair == nullptr || !queue_pair->connected) {
    return attach_link(id, nullptr, *handshake, terms);
  }
  id.offered_handshake = std::move(handshake);
  queue_pair->offer_link([weak = id.weak_from_this(), queue_pair, terms](bool is_wanted) noexcept {
    const auto alive = std::static_pointer_cast<Id>(weak.lock());
    if (const auto offered = alive ? std::move(alive->offered_handshake) : nullptr;
        offered && status_call("rdma_connect", [&] {
                     attach_link(*alive, is_wanted ? queue_pair : nullptr, *offered, terms);
                   }) != 0) {
      status_call("rdma_connect", [&] { Id::later(weak, on_disconnected); });
    }
  });
}

void on_handshake_done(Id& id, std::shared_ptr<software::Handshake> handshake,
                       const software::Handshake::Established& established, bool is_client) {
  if (id.stage != Id::Stage::connecting) {
    return;
  }
  id.stage = Id::Stage::established;
  if (!is_client) {
    if (!id.is_datagram()) {
      id.raise(RDMA_CM_EVENT_ESTABLISHED);
      offer_link(id, std::move(handshake), established.terms);
    }
    return;
  }
  id.theirs = established.server;
  id.theirs.parameters.receiver_not_ready_retries = established.terms.receiver_not_ready_retries;
  if (id.is_datagram()) {
    return id.raise(event_from_peer(id, RDMA_CM_EVENT_ESTABLISHED, max_accept_private_data));
  }
  id.connection->path().local.to_native(id.route.addr.src_storage);
  if (id.qp == nullptr) {
    id.stage = Id::Stage::responded;
  } else if (const int failure = status_call("rdma_connect", [&] { move_queue_pair(id, IBV_QPS_RTS); });
             failure != 0) {
    id.stage = Id::Stage::ended;
    return id.raise(RDMA_CM_EVENT_CONNECT_ERROR, -failure);
  }
  offer_link(id, std::move(handshake), established.terms);
  id.raise(event_from_peer(id, id.qp != nullptr ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE,
                           max_accept_private_data));
}

void take_failures(Id& id, bool is_client) {
  id.connection->adopt([weak = id.weak_from_this(), is_client](provider::Event event) {
    Id::later(weak, [event = std::move(event), is_client](Id& failed) {
      on_handshake_failed(failed, event, is_client);
    });
  });
}

void take_link(Id& id, bool is_client) {
  id.stage = Id::Stage::connecting;
  id.backlog_place.reset();
  id.connection->yield_link(
      id.mine.queue_pair_number, id.mine.shares_receives,
      [weak = id.weak_from_this(), is_client](std::shared_ptr<software::Handshake> handshake,
                                              software::Handshake::Established established) {
        Id::later(weak, [handshake = std::move(handshake), established = std::move(established), is_client](
                            Id& ready) { on_handshake_done(ready, handshake, established, is_client); });
      });
}

void dial(Id& id) {
  if (id.connection) {
    id.connection->close();
  }
  id.connection =
      base::make_owned<software::Connection>(id.local(), id.remote(), id.options(), id.port_space());
  take_failures(id, true);
  take_link(id, true);
  id.connection->connect(id.mine.parameters, Clock::now() + connect_timeout);
}

int fill_attributes(const Id& id, ibv_qp_state state, ibv_qp_attr& attributes) {
  attributes = {};
  attributes.qp_state = state;
  attributes.port_num = port_number;
  attributes.qkey = RDMA_UDP_QKEY;
  attributes.qp_access_flags = static_cast<unsigned>(Access::all);
  if (state == IBV_QPS_INIT) {
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
           (id.is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  if (id.is_datagram()) {
    return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  }
  if (id.stage < Id::Stage::requested) {
    refuse(EINVAL, "the peer is not known until its request or response has come");
  }
  const bool is_reliable = id.qp_type != IBV_QPT_UC;
  const ConnectionParameters& mine = id.mine.parameters;
  if (state == IBV_QPS_RTR) {
    attributes.ah_attr = attributes_for(id.peer_host);
    attributes.ah_attr.src_path_bits = QueuePair::managed_mark;
    attributes.path_mtu = IBV_MTU_4096;
    attributes.dest_qp_num = id.theirs.queue_pair_number & software::DatagramPath::multicast;
    attributes.max_dest_rd_atomic = mine.responder_resources;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  attributes.timeout = id.ack_timeout;
  attributes.retry_cnt = mine.retry_count;
  attributes.rnr_retry = id.theirs.parameters.receiver_not_ready_retries;
  attributes.max_rd_atomic = mine.initiator_depth;
  return IBV_QP_STATE | IBV_QP_SQ_PSN |
         (is_reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
}

}  // namespace

void move_queue_pair(Id& id, ibv_qp_state state) {
  QueuePair& queue_pair = QueuePair::of(*id.qp);
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (ibv_qp_attr attributes{}; next > queue_pair.phase && next <= state) {
      queue_pair.modify(attributes, fill_attributes(id, next, attributes));
    }
  }
}

void on_request(Id& listener, std::shared_ptr<software::Connection> connection, const PrivateData& data) {
  if (listener.backlog_place.use_count() > most_unanswered_requests) {
    connection->reject({});
    connection->close();
    return;
  }
  Id& id =
      Id::create(listener.own_channel != nullptr ? nullptr : listener.channel, listener.context, listener.ps);
  id.stage = Id::Stage::requested;
  id.backlog_place = listener.backlog_place;
  id.qp_type = listener.qp_type;
  id.ack_timeout = listener.ack_timeout;
  id.connection = std::move(connection);
  id.theirs = id.connection->peer();
  id.theirs.parameters.private_data = data;
  id.mine.parameters.initiator_depth = id.theirs.parameters.responder_resources =
      std::min(id.theirs.parameters.responder_resources, max_read_depth);
  id.mine.parameters.responder_resources = id.theirs.parameters.initiator_depth =
      std::min(id.theirs.parameters.initiator_depth, max_read_depth);
  take_failures(id, false);
  const provider::Path path = id.connection->path();
  id.set_route(path.local, path.remote);
  auto event = event_from_peer(id, RDMA_CM_EVENT_CONNECT_REQUEST, max_connect_private_data);
  event->listen_id = event->source = &listener;
  listener.raise(std::move(event));
}

void hang_up(Id& id) noexcept {
  id.offered_handshake.reset();
  id.backlog_place.reset();
  if (id.connection) {
    id.connection->reject({});  // If it is a request that has had no answer.
    std::exchange(id.connection, nullptr)->close();
  }
  if (const auto queue_pair = std::exchange(id.linked, {}).lock()) {
    queue_pair->detach();
  }
  id.stand_in.reset();
}

void Id::on_timer(base::Reactor::Timer timer) {
  const auto lock = lock_control();
  if (timer == IdTimer::redial && stage == Stage::connecting) {
    dial(*this);
  } else if (timer == IdTimer::end_of_time_wait && stage == Stage::ended && own_channel == nullptr) {
    raise(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  }
}

extern "C" {

int rdma_connect(rdma_cm_id* native, rdma_conn_param* parameters) {
  return event_call("rdma_connect", native, [&](Id& id) {
    id.expect(Id::Stage::route_resolved, "rdma_resolve_route() comes just before this");
    take_parameters(id, parameters, max_connect_private_data);
    dial(id);
  });
}

int rdma_accept(rdma_cm_id* native, rdma_conn_param* parameters) {
  const int failure = id_call("rdma_accept", native, [&](Id& id) {
    if (id.stage == Id::Stage::ended) {
      decline(ECONNRESET, "the client has gone");
    }
    id.expect(Id::Stage::requested, "the id is not that of an unanswered request");
    take_parameters(id, parameters, max_accept_private_data);
    if (id.qp != nullptr) {
      move_queue_pair(id, IBV_QPS_RTS);
    }
    take_link(id, false);
    id.connection->accept(id.mine.parameters);
  });
  return failure != 0 || Id::of(*native).is_datagram() ? failure : await_outcome(native);
}

int rdma_reject(rdma_cm_id* native, const void* bytes, std::uint8_t size) {
  return id_call("rdma_reject", native, [&](Id& id) {
    if (!id.connection || (id.stage != Id::Stage::requested && id.stage != Id::Stage::responded &&
                           id.stage != Id::Stage::ended)) {
      refuse(EINVAL, "the id is not that of an unanswered request");
    }
    id.connection->reject(private_data_from(bytes, size, max_reject_private_data));
    id.stage = Id::Stage::ended;
    hang_up(id);
  });
}

int rdma_establish(rdma_cm_id* native) {
  return id_call("rdma_establish", native, [](Id& id) {
    if (id.stage != Id::Stage::ended) {
      id.expect(Id::Stage::responded,
                "it is for a client with no queue pair of the id's, after RDMA_CM_EVENT_CONNECT_RESPONSE");
      id.stage = Id::Stage::established;
    }
  });
}

int rdma_disconnect(rdma_cm_id* native) {
  bool has_event = false;
  const int failure = id_call("rdma_disconnect", native, [&](Id& id) {
    if (id.stage < Id::Stage::connecting || id.is_datagram()) {
      decline(EINVAL, "the id is not connected");
    }
    has_event = id.stage < Id::Stage::disconnecting;
    // The link ends first, so that what the peer has taken is not flushed.
    if (const auto queue_pair = id.linked.lock(); queue_pair && id.qp != nullptr) {
      queue_pair->disconnect();
    }
    hang_up(id);
    if (ibv_qp_attr attributes{}; id.qp != nullptr) {
      attributes.qp_state = IBV_QPS_ERR;
      QueuePair::of(*id.qp).modify(attributes, IBV_QP_STATE);
    }
    if (has_event) {
      id.stage = Id::Stage::disconnecting;
      on_disconnected(id);
    }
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

// A connection is established as soon as it is accepted.
int rdma_notify(rdma_cm_id* native, ibv_event_type /*event*/) {
  return id_call("rdma_notify", native, [](const Id& id) {
    decline(id.stage >= Id::Stage::connecting ? EISCONN : EINVAL, "there is nothing to establish");
  });
}

// Enhanced connection establishment has no options here, so there is nothing to tell the peer.
int rdma_reject_ece(rdma_cm_id* native, const void* bytes, std::uint8_t size) {
  return rdma_reject(native, bytes, size);
}
int rdma_set_local_ece(rdma_cm_id* native, ibv_ece* options) {
  return id_call("rdma_set_local_ece", native, [&](const Id& /*id*/) { required(options); });
}
int rdma_get_remote_ece(rdma_cm_id* native, ibv_ece* options) {
  return id_call("rdma_get_remote_ece", native, [&](const Id& /*id*/) { required(options) = {}; });
}

}  // extern "C"

}  // namespace verbena::dropin
