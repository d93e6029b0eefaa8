// The connection manager.

#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

sockaddr_in device_address(std::uint16_t network_port = 0) {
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
    for (rdma_cm_id* id : ids_) {
      if (id->qp != nullptr) {
        rdma_destroy_qp(id);
      }
      rdma_destroy_id(id);
    }
    rdma_destroy_event_channel(channel);
  }

  rdma_cm_id* create() {
    check(rdma_create_id(channel, &ids_.emplace_back(), nullptr, RDMA_PS_TCP));
    return ids_.back();
  }
  rdma_cm_id* listen() {
    rdma_cm_id* id = create();
    sockaddr_in address = device_address();
    check(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
    check(rdma_listen(id, 4));
    return id;
  }
  rdma_cm_id* resolve(std::uint16_t network_port) {
    rdma_cm_id* id = create();
    sockaddr_in address = device_address(network_port);
    check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
    await(RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(id, 10'000));
    await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return give_queue_pair(id);
  }
  static rdma_cm_id* give_queue_pair(rdma_cm_id* id) {
    ibv_qp_init_attr attributes{};
    attributes.cap = {4, 4, 1, 1, 0};
    attributes.qp_type = IBV_QPT_RC;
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

  rdma_event_channel* channel = rdma_create_event_channel();

 private:
  std::vector<rdma_cm_id*> ids_;
};

rdma_conn_param saying(std::string_view text) {
  return {text.data(), static_cast<std::uint8_t>(text.size()), 2, 3, 0, 7, 7, 0, 0};
}

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

ibv_qp_state state_of(const rdma_cm_id* id) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(id->qp, &attributes, IBV_QP_STATE, &initial));
  return attributes.qp_state;
}

TEST(Managed, PrivateDataArrivesPaddedAndAPeersDisconnectLeavesTheQueuePairAlone) {
  Manager server;
  Manager client;
  rdma_cm_id* const caller = client.resolve(rdma_get_src_port(server.listen()));
  const std::string too_long(57, 'x');
  rdma_conn_param parameters = saying(too_long);
  EXPECT_EQ(rdma_connect(caller, &parameters), -1);
  EXPECT_EQ(errno, EINVAL);

  rdma_cm_id* const second = client.resolve(rdma_get_dst_port(caller));
  parameters = saying("hello");
  check(rdma_connect(second, &parameters));
  const Seen request = server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data, padded("hello", 56));
  EXPECT_EQ(std::pair(request.parameters.responder_resources, request.parameters.initiator_depth),
            (std::pair<std::uint8_t, std::uint8_t>(3, 2)));
  EXPECT_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(second));
  parameters = saying("welcome");
  parameters.initiator_depth = 2;
  check(rdma_accept(Manager::give_queue_pair(request.id), &parameters));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_ESTABLISHED).data, padded("welcome", 196));
  server.await(RDMA_CM_EVENT_ESTABLISHED);

  check(rdma_disconnect(second));
  EXPECT_EQ(state_of(second), IBV_QPS_ERR);
  server.await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(state_of(request.id), IBV_QPS_RTS);
  check(rdma_disconnect(request.id));
  EXPECT_EQ(state_of(request.id), IBV_QPS_ERR);
  client.await(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Managed, ARejectionAndAMissingListenerHaveTheirStatuses) {
  Manager server;
  Manager client;
  rdma_conn_param parameters = saying("");
  check(rdma_connect(client.resolve(rdma_get_src_port(server.listen())), &parameters));
  check(rdma_reject(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2));
  const Seen rejection = client.await(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(std::pair(rejection.status, rejection.data), std::pair(28, padded("no", 148)));
  check(rdma_connect(client.resolve(htons(7)), &parameters));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST(Managed, PortsAreApartFromThoseOfTcpAndConflictWithEachOther) {
  Manager manager;
  sockaddr_in address = device_address(rdma_get_src_port(manager.listen()));
  EXPECT_EQ(rdma_bind_addr(manager.create(), reinterpret_cast<sockaddr*>(&address)), -1);
  EXPECT_EQ(errno, EADDRINUSE);

  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  address = device_address();
  socklen_t size = sizeof address;
  check(::bind(socket, reinterpret_cast<sockaddr*>(&address), size));
  check(::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size));
  rdma_cm_id* const same_number = manager.create();
  EXPECT_EQ(rdma_bind_addr(same_number, reinterpret_cast<sockaddr*>(&address)), 0);
  EXPECT_NE(same_number->verbs, nullptr);
  ::close(socket);
}

TEST(Managed, AWaitingEventMovesWithItsIdAndTheChannelHonoursNonblock) {
  Manager second;
  Manager first;
  check(::fcntl(first.channel->fd, F_SETFL, O_NONBLOCK));
  rdma_cm_id* const id = first.create();
  sockaddr_in address = device_address(htons(7));
  check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
  ASSERT_TRUE(is_readable(first.channel->fd, patience));
  check(rdma_migrate_id(id, second.channel));
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(first.channel, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_EQ(second.await(RDMA_CM_EVENT_ADDR_RESOLVED).id, id);
}

VERBENA_PEER(dials_and_waits) {
  Manager client;
  rdma_conn_param parameters = saying("");
  check(rdma_connect(client.resolve(static_cast<std::uint16_t>(std::stoul(arguments.at(0)))), &parameters));
  client.await(RDMA_CM_EVENT_ESTABLISHED);
  tell_parent("connected");
  hear_parent();
}

TEST(Managed, AKilledPeerGivesDisconnected) {
  Manager server;
  ChildProcess peer =
      ChildProcess::peer("dials_and_waits", {std::to_string(rdma_get_src_port(server.listen()))});
  check(rdma_accept(Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id), nullptr));
  server.await(RDMA_CM_EVENT_ESTABLISHED);
  peer.read_line();
  peer.kill();
  server.await(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace verbena::test::ibv
