// Choosing between adapters and the software device.

#include <fstream>

#include "hardware/guest/guest_test.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::test {
namespace {

class Selection : public GuestTest {
 protected:
  /// Connects a client that allows `transports` to `host`, and has it read the listener's one buffer.
  std::shared_ptr<Endpoint> read_through(const std::string& host, TransportSet transports) {
    auto near = clients.create_endpoint();
    near->start_connect({host, listener->local_address().port()}, patience,
                        {.connection = {.transports = transports}});
    auto far = listener->accept(patience);
    EXPECT_TRUE(near->finish_connect(patience));
    const Buffer sink = clients.allocate(shared.size(), {.access = Access::all});
    near->post_send(read(sink, far->remote(shared)).signaled()).throw_if_failed();
    near->wait_for_completion(patience).throw_if_failed();
    EXPECT_TRUE(has_pattern(sink.bytes(), 1));
    connections.insert(connections.end(), {near, far});
    return far;
  }

  void listen(const Address& address, TransportSet transports) {
    shared = servers.allocate(16 * kib, {.access = Access::all});
    fill_pattern(shared.bytes(), 1);
    listener->bind(address, {.connection = {.transports = transports}});
  }

  static std::string device_of(const std::shared_ptr<Endpoint>& endpoint) {
    return endpoint->connection_id().device().name();
  }

  EndpointGroup<> servers;
  EndpointGroup<> clients;
  std::shared_ptr<ServerEndpoint<>> listener = servers.create_server_endpoint();
  Buffer shared;
  std::vector<std::shared_ptr<Endpoint>> connections;
};
VERBENA_ON_BOTH_DRIVERS(Selection);

TEST_P(Selection, OneListenerWithOneBufferServesHardwareAndSoftwareAtOnce) {
  // A wildcard leaves the TCP port to the software device, so an iWARP adapter has to be named.
  listen(on_iwarp() ? target().address() : Address("0.0.0.0:0"), TransportSet::all());
  EXPECT_EQ(device_of(read_through(target().host, TransportSet::all())), target().name + "0");
  EXPECT_EQ(read_through(target().host, Transport::shm)->transport(), Transport::shm);
  EXPECT_EQ(read_through(target().host, Transport::tcp)->transport(),
            on_iwarp() ? Transport::hardware : Transport::tcp);
}

TEST_P(Selection, AHardwareWildcardLearnsItsDeviceFromEachRequest) {
  listen("[::]:0", Transport::hardware);
  const std::string ipv6_host = on_iwarp() ? "2001:db8:2::1" : "2001:db8:1::1";
  EXPECT_EQ(device_of(read_through(ipv6_host, Transport::hardware)), target().name + "0");
  EXPECT_EQ(device_of(read_through(soft_roce().host, Transport::hardware)), "rxe0");
}

TEST_P(Selection, TheSourceAddressPicksTheAdapter) {
  const Target other = on_iwarp() ? soft_roce() : soft_iwarp();
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = TransportSet::all()});
  id.bind(target().address());
  id.resolve_address(other.address(7471), patience);
  await_event(events, EventType::address_resolved);
  EXPECT_EQ(id.device().name(), target().name + "0");
}

/// Has the kernel pick ports from `range` while it lives.
class PortRange {
 public:
  explicit PortRange(const std::string& range) {
    std::getline(std::ifstream(setting), before_);
    std::ofstream(setting) << range;
  }
  PortRange(const PortRange&) = delete;
  PortRange& operator=(const PortRange&) = delete;
  ~PortRange() { std::ofstream(setting) << before_; }

 private:
  static constexpr const char* setting = "/proc/sys/net/ipv4/ip_local_port_range";
  std::string before_;
};

TEST_P(Selection, APickedPortIsNeverOneThatTcpHolds) {
  const PortRange sixty_four_ports("9000 9063");
  const Target tcp = Target::parse("tcp=tcp@" + target().host);
  std::vector<Listener> holders;
  while (holders.size() < 48) {
    holders.emplace_back(tcp);
  }
  for (int round = 0; round < 4; ++round) {
    connect();
    hand_over(client, server);
  }
}

TEST_P(Selection, AnAddressWithoutAnAdapterIsAMessageOfItsOwn) {
  const ConnectionId id(EventChannel::create(), {.transports = Transport::hardware});
  EXPECT_ERROR(id.bind("127.0.0.1:0"), Errc::unsupported, "no RDMA device serves the address 127.0.0.1; use");
}

TEST_P(Selection, ARefusalOnHardwareNamesTheOtherTransports) {
  listen(target().address(), Transport::shm);
  EXPECT_ERROR(
      clients.create_endpoint()->connect(target().address(listener->local_address().port()), patience,
                                         {.connection = {.transports = Transport::hardware}}),
      Errc::refused, "shm and tcp");
}

}  // namespace
}  // namespace verbena::test
