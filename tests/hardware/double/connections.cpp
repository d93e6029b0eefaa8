// The connection manager.

#include <rdma/rdma_cma.h>

#include <cerrno>
#include <map>
#include <stdexcept>
#include <string>

#include "hardware/double/double.hpp"
#include "hardware/double/interposer.hpp"

namespace verbena::test::adapter {
namespace {

/// An event that only a real adapter's driver could raise.
struct Forgery {
  rdma_cm_event event{};
  std::string private_data{};
  rdma_cm_event* carrier = nullptr;
};

/// It needs lock_double().
struct Connections {
  rdma_cm_id* latest_listener = nullptr;
  rdma_cm_id* stranded_listener = nullptr;
  in_port_t stranded_port = 0;
  int failing_binds = 0;
  bool loses_requests = false;
  bool loses_routes = false;
  std::map<rdma_cm_id*, Forgery> forgeries;  // By the id whose event carries each.
};

Connections& connections() {
  static auto& state = *new Connections;
  return state;
}

in_port_t& port_of(sockaddr& address) { return reinterpret_cast<sockaddr_in&>(address).sin_port; }

int create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
  return real<create_id>(channel, id, context, space);
}

int resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout) {
  return real<resolve_addr>(id, source, destination, timeout);
}

/// Has a spare id resolve this host's address, since it takes a real event to make the channel readable.
void forge(Forgery forgery) {
  rdma_cm_id& subject = *forgery.event.id;
  rdma_cm_id* spare = nullptr;
  if (create_id(subject.channel, &spare, nullptr, RDMA_PS_TCP) == 0) {
    {
      const auto lock = lock_double();
      connections().forgeries.emplace(spare, std::move(forgery));
    }
    if (resolve_addr(spare, nullptr, rdma_get_local_addr(&subject), 1000) == 0) {
      return;
    }
  }
  throw std::runtime_error("the double cannot raise an event");
}

int bind_addr(rdma_cm_id* id, sockaddr* address) {
  if (const auto lock = lock_double();
      connections().failing_binds > 0 && port_of(*address) == connections().stranded_port) {
    --connections().failing_binds;
    errno = EADDRNOTAVAIL;
    return -1;
  }
  return real<bind_addr>(id, address);
}

int start_listening(rdma_cm_id* id, int backlog) {
  const int result = real<start_listening>(id, backlog);
  const auto lock = lock_double();
  connections().latest_listener = id;
  return result;
}

int destroy_id(rdma_cm_id* id) {
  if (const auto lock = lock_double(); connections().stranded_listener == id) {
    connections().stranded_listener = nullptr;
  }
  return real<destroy_id>(id);
}

// siw finds a closed port in this call. irdma reports it in an event, with the client's own private data.
int start_connecting(rdma_cm_id* id, rdma_conn_param* parameters) {
  if (const auto lock = lock_double(); connections().loses_requests) {
    return 0;
  }
  const int result = real<start_connecting>(id, parameters);
  if (result == 0 || errno != ECONNREFUSED || !has(Habit::swapped_refusal)) {
    return result;
  }
  Forgery refusal{
      .private_data = {static_cast<const char*>(parameters->private_data), parameters->private_data_len}};
  refusal.event.id = id;
  refusal.event.event = RDMA_CM_EVENT_REJECTED;
  refusal.event.status = -ECONNRESET;
  forge(std::move(refusal));
  return 0;
}

int ack_cm_event(rdma_cm_event* event) {
  auto lock = lock_double();
  for (auto& [spare, forgery] : connections().forgeries) {
    if (event == &forgery.event) {
      const auto done = connections().forgeries.extract(spare);
      lock.unlock();
      real<ack_cm_event>(done.mapped().carrier);
      return real<destroy_id>(done.key());
    }
  }
  lock.unlock();
  return real<ack_cm_event>(event);
}

int get_cm_event(rdma_event_channel* channel, rdma_cm_event** taken) {
  if (real<get_cm_event>(channel, taken) != 0) {
    return -1;
  }
  rdma_cm_event& event = **taken;
  const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  auto lock = lock_double();
  if (const auto found = connections().forgeries.find(event.id); found != connections().forgeries.end()) {
    Forgery& forgery = found->second;
    forgery.carrier = &event;
    forgery.event.param.conn.private_data = forgery.private_data.data();
    forgery.event.param.conn.private_data_len = static_cast<std::uint8_t>(forgery.private_data.size());
    *taken = &forgery.event;
  } else if (is_request && event.listen_id == connections().stranded_listener) {
    lock.unlock();
    rdma_cm_id* const request = event.id;
    real<ack_cm_event>(&event);
    real<destroy_id>(request);
    errno = EAGAIN;
    return -1;
  } else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED && connections().loses_routes) {
    event.event = RDMA_CM_EVENT_ROUTE_ERROR;
    event.status = -EHOSTUNREACH;
  } else if (is_request && has(Habit::one_request_depth) &&
             event.id->verbs->device->transport_type == IBV_TRANSPORT_IWARP) {
    event.param.conn.responder_resources = 0;
  } else if (event.event == RDMA_CM_EVENT_REJECTED && event.status == -ECONNRESET &&
             has(Habit::swapped_refusal)) {
    event.status = -ECONNREFUSED;
  }
  return 0;
}

}  // namespace

void fail_over(int failing_binds) {
  Forgery change;
  change.event.event = RDMA_CM_EVENT_ADDR_CHANGE;
  {
    const auto lock = lock_double();
    change.event.id = connections().stranded_listener = connections().latest_listener;
    connections().stranded_port = port_of(*rdma_get_local_addr(change.event.id));
    connections().failing_binds = failing_binds;
  }
  forge(std::move(change));
}

void lose_requests(bool loses) {
  const auto lock = lock_double();
  connections().loses_requests = loses;
}

void lose_routes(bool loses) {
  const auto lock = lock_double();
  connections().loses_routes = loses;
}

void replace_connection_calls(Symbol& symbol) {
  symbol.replace<create_id>("rdma_create_id");
  symbol.replace<resolve_addr>("rdma_resolve_addr");
  symbol.replace<bind_addr>("rdma_bind_addr");
  symbol.replace<start_listening>("rdma_listen");
  symbol.replace<destroy_id>("rdma_destroy_id");
  symbol.replace<start_connecting>("rdma_connect");
  symbol.replace<ack_cm_event>("rdma_ack_cm_event");
  symbol.replace<get_cm_event>("rdma_get_cm_event");
}

}  // namespace verbena::test::adapter
