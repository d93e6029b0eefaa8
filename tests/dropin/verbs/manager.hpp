#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "fixture.hpp"

namespace verbena::test::ibv {

inline sockaddr_in device_address(std::uint16_t network_port = 0) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = network_port;
  ::inet_pton(AF_INET, environment_variable("VERBENA_TEST_ADDRESS").value_or("127.0.0.1").c_str(),
              &address.sin_addr);
  return address;
}

struct Seen {
  rdma_cm_id* id;
  int status;
  std::string data;
  rdma_conn_param parameters;
};

/// An event channel, and the ids that report to it.
class Manager {
 public:
  Manager() = default;
  Manager(const Manager&) = delete;
  Manager& operator=(const Manager&) = delete;
  ~Manager() {
    while (!ids_.empty()) {
      destroy(ids_.back());
    }
    rdma_destroy_event_channel(channel);
  }

  rdma_cm_id* create(rdma_port_space space = RDMA_PS_TCP) {
    check(rdma_create_id(channel, &ids_.emplace_back(), nullptr, space));
    return ids_.back();
  }
  void destroy(rdma_cm_id* id) {
    std::erase(ids_, id);
    if (id->qp != nullptr) {
      rdma_destroy_qp(id);
    }
    rdma_destroy_id(id);
  }
  /// Returns 0 or the `errno`.
  static int bind(rdma_cm_id* id, sockaddr_in address) {
    return rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 ? 0 : errno;
  }
  rdma_cm_id* listen(int backlog = 4, rdma_port_space space = RDMA_PS_TCP, std::uint16_t network_port = 0) {
    rdma_cm_id* id = create(space);
    check(bind(id, device_address(network_port)));
    check(rdma_listen(id, backlog));
    return id;
  }
  rdma_cm_id* resolve(std::uint16_t network_port, rdma_port_space space = RDMA_PS_TCP) {
    return give_queue_pair(resolve_alone(network_port, space));
  }
  rdma_cm_id* resolve_alone(std::uint16_t network_port, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = create(space);
    sockaddr_in address = device_address(network_port);
    check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(id, 10'000));
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
  static rdma_cm_id* give_queue_pair(rdma_cm_id* id) {
    ibv_qp_init_attr attributes{};
    attributes.cap = {4, 4, 1, 1, 0};
    attributes.qp_type = id->qp_type;
    check(rdma_create_qp(id, nullptr, &attributes));
    return id;
  }
  Seen await(rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    if (!is_readable(channel->fd, patience) || rdma_get_cm_event(channel, &event) != 0) {
      throw std::runtime_error(std::string("no event came for ") + rdma_event_str(type));
    }
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    const rdma_conn_param& said = event->param.conn;
    const auto* bytes = static_cast<const char*>(said.private_data);
    Seen seen{event->id, event->status, bytes != nullptr ? std::string(bytes, said.private_data_len) : "",
              said};
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      ids_.push_back(event->id);
    }
    rdma_ack_cm_event(event);
    return seen;
  }
  [[nodiscard]] bool stays_quiet() const { return !is_readable(channel->fd, a_moment); }

  rdma_event_channel* channel = rdma_create_event_channel();

 private:
  std::vector<rdma_cm_id*> ids_;
};

inline rdma_conn_param saying(std::string_view text) {
  return {text.data(), static_cast<std::uint8_t>(text.size()), 2, 3, 0, 7, 7, 0, 0};
}

inline std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

inline ibv_qp_attr attributes_of(ibv_qp* queue_pair) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(queue_pair, &attributes, (IBV_QP_DEST_QPN << 1) - 1, &initial));
  return attributes;
}

inline ibv_qp_state state_of(const rdma_cm_id* id) { return attributes_of(id->qp).qp_state; }

/// A request that has come to a listener, with queue pairs at both ends.
struct Call {
  explicit Call(rdma_conn_param parameters = saying("")) {
    check(rdma_connect(caller, &parameters));
    callee = Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  }
  void establish(rdma_conn_param parameters = saying("")) {
    check(rdma_accept(callee, &parameters));
    client.await(RDMA_CM_EVENT_ESTABLISHED);
    server.await(RDMA_CM_EVENT_ESTABLISHED);
  }

  Manager server;
  Manager client;
  rdma_cm_id* listener = server.listen();
  rdma_cm_id* caller = client.resolve(rdma_get_src_port(listener));
  rdma_cm_id* callee = nullptr;
};

}  // namespace verbena::test::ibv
