// The connection manager's ports, listeners and look-ups.

#include <unistd.h>

#include <set>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

sockaddr_in wildcard(std::uint16_t network_port) {
  sockaddr_in address = device_address(network_port);
  address.sin_addr = {};
  return address;
}

rdma_cm_id* sharing(rdma_cm_id* id) {
  int on = 1;
  check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
  return id;
}

VERBENA_PEER(binds_a_low_port) {
  Manager manager;
  rdma_cm_id* const id = manager.create();
  constexpr uid_t nobody = 65534;
  ASSERT_TRUE(::geteuid() != 0 || ::seteuid(nobody) == 0);
  EXPECT_EQ(Manager::bind(id, device_address(htons(860))), EACCES);
  ASSERT_EQ(::seteuid(::getuid()), 0);
}

TEST(Managed, AListenerListensOnceAndTakesNoQueuePair) {
  Manager manager;
  rdma_cm_id* const listener = manager.listen();
  EXPECT_EQ(rdma_listen(listener, 1), -1);
  EXPECT_THROW(Manager::give_queue_pair(listener), std::system_error);
  EXPECT_EQ(rdma_disconnect(listener), 0);
}

TEST(Managed, AnAcceptWithTooMuchDataRejectsTheClient) {
  Call call;
  const std::string data(197, 'x');
  rdma_conn_param parameters = saying(data);
  EXPECT_EQ(rdma_accept(call.callee, &parameters), -1);
  EXPECT_EQ(call.client.await(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST(Managed, ALowPortNeedsPrivilege) { EXPECT_EQ(ChildProcess::peer("binds_a_low_port").wait(), 0); }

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

TEST(Managed, AWildcardConflictsWithAnAddressEitherWayRound) {
  Manager manager;
  EXPECT_EQ(Manager::bind(manager.create(), wildcard(rdma_get_src_port(manager.listen()))), EADDRNOTAVAIL);
  rdma_cm_id* const any = manager.create();
  check(Manager::bind(any, wildcard(0)));
  EXPECT_EQ(any->verbs, nullptr);
  EXPECT_EQ(Manager::bind(manager.create(), device_address(rdma_get_src_port(any))), EADDRNOTAVAIL);
  EXPECT_EQ(Manager::bind(manager.create(RDMA_PS_UDP), device_address(rdma_get_src_port(any))), 0);
}

VERBENA_PEER(binds_a_port) {
  Manager manager;
  rdma_cm_id* const id = manager.create();
  check(Manager::bind(id, arguments.at(0) == "wildcard" ? wildcard(0) : device_address()));
  tell_parent(std::to_string(rdma_get_src_port(id)));
  hear_parent();
}

TEST(Managed, AnotherProcessesPortConflictsUntilThatEnds) {
  for (const std::string kind : {"wildcard", "address"}) {
    Manager manager;
    ChildProcess peer = ChildProcess::peer("binds_a_port", {kind});
    const auto port = static_cast<std::uint16_t>(std::stoul(peer.read_line()));
    EXPECT_EQ(Manager::bind(manager.create(), wildcard(port)), EADDRNOTAVAIL) << kind;
    EXPECT_EQ(Manager::bind(manager.create(), device_address(port)),
              kind == "address" ? EADDRINUSE : EADDRNOTAVAIL);
    ASSERT_EQ(peer.wait(), 0);
    EXPECT_TRUE(eventually([&] { return Manager::bind(manager.create(), device_address(port)) == 0; }));
  }
}

TEST(Managed, IdsThatAskForItShareAPortUntilOneListens) {
  Manager manager;
  rdma_cm_id* const first = sharing(manager.create());
  rdma_cm_id* const second = sharing(manager.create());
  check(Manager::bind(first, device_address()));
  const sockaddr_in address = device_address(rdma_get_src_port(first));
  EXPECT_EQ(Manager::bind(second, address), 0);
  EXPECT_EQ(Manager::bind(manager.create(), address), EADDRINUSE);
  EXPECT_EQ(rdma_listen(second, 1), -1);
  EXPECT_EQ(errno, EADDRINUSE);
  manager.destroy(second);
  EXPECT_EQ(rdma_listen(first, 1), 0);
  EXPECT_EQ(Manager::bind(sharing(manager.create()), address), EADDRINUSE);
}

TEST(Managed, AListenerForIpv6AloneLeavesItsPortToIpv4) {
  Manager manager;
  rdma_cm_id* const id = manager.create();
  sockaddr_in6 any{};
  any.sin6_family = AF_INET6;
  check(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any)));
  int on = 1;
  check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof on));
  check(rdma_listen(id, 1));
  rdma_conn_param parameters = saying("");
  check(rdma_connect(manager.resolve(rdma_get_src_port(id)), &parameters));
  // The kernel finds the port's listener first, and only then that it is for another family.
  EXPECT_EQ(manager.await(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST(Managed, ResolvingTakesAPortOfItsOwn) {
  Manager manager;
  std::set<std::uint16_t> ports;
  for (int count = 0; count < 100; ++count) {
    ports.insert(rdma_get_src_port(manager.resolve_alone(htons(7))));
  }
  EXPECT_EQ(ports.size(), 100);
  EXPECT_EQ(Manager::bind(manager.create(), device_address(*ports.begin())), EADDRINUSE);
}

TEST(Managed, RequestsBeyondTheBacklogComeLater) {
  Manager server;
  Manager client;
  const std::uint16_t port = rdma_get_src_port(server.listen(2));
  rdma_conn_param parameters = saying("");
  for (int count = 0; count < 3; ++count) {
    check(rdma_connect(client.resolve(port), &parameters));
  }
  EXPECT_TRUE(client.stays_quiet());
  for (int count = 0; count < 3; ++count) {
    check(rdma_reject(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0));
    EXPECT_EQ(client.await(RDMA_CM_EVENT_REJECTED).status, 28);
  }
}

TEST(Managed, AClientFindsWhoeverHasThePortNow) {
  Call earlier;
  earlier.establish();
  const std::uint16_t port = rdma_get_src_port(earlier.listener);
  earlier.server.destroy(earlier.listener);
  earlier.server.destroy(earlier.callee);
  Manager server;
  server.listen(4, RDMA_PS_TCP, port);
  Manager client;
  rdma_conn_param parameters = saying("again");
  check(rdma_connect(client.resolve(port), &parameters));
  EXPECT_EQ(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).data, padded("again", 56));
}

TEST(Managed, ALookUpCarriesMorePrivateDataAndItsRefusalIsUnreachable) {
  Manager server;
  Manager client;
  const std::uint16_t port = rdma_get_src_port(server.listen(4, RDMA_PS_UDP));
  const std::string question(180, 'q');
  const std::string answer(136, 'a');
  rdma_conn_param parameters = saying(question);
  check(rdma_connect(client.resolve(port, RDMA_PS_UDP), &parameters));
  const Seen request = server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data, question);
  parameters = saying(answer);
  check(rdma_accept(Manager::give_queue_pair(request.id), &parameters));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_ESTABLISHED).data, answer);
  EXPECT_TRUE(server.stays_quiet());

  check(rdma_connect(client.resolve(port, RDMA_PS_UDP), &parameters));
  check(rdma_reject(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_UNREACHABLE).status, 2);
}

}  // namespace
}  // namespace verbena::test::ibv
