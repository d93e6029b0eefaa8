// When something runs out, the error names the limit, nothing spins, connections carry on, and a retry works.
// The tests in memory/ make each single allocation fail.

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "faults/puppet.hpp"
#include "faults/raw_socket.hpp"
#include "faults/restrictions.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::test {
namespace {

// A puppet that listens, for a peer that has been given the target. Both give up any privileges.
struct Venue {
  explicit Venue(const std::vector<std::string>& arguments)
      : transport(Target::parse(arguments.at(0)).client) {
    if (::geteuid() == 0) {
      host.order("become " + std::to_string(some_user));
      become(some_user);
    }
    port = host.listen(transport);
  }

  [[nodiscard]] Visit visit() const { return {transport, port}; }

  Puppet host;
  Transport transport;
  std::uint16_t port = 0;
};

void sleep_through(std::chrono::milliseconds period) { std::this_thread::sleep_for(period); }

class Exhaustion : public SoftwareTest {};
VERBENA_ON_EVERY_TARGET(Exhaustion);

class NoDescriptors : public SoftwareTest {
 protected:
  void SetUp() override {
    SoftwareTest::SetUp();
    if (const auto reason = why_descriptors_cannot_run_out()) {
      GTEST_SKIP() << *reason;
    }
  }
};
VERBENA_ON_EVERY_TARGET(NoDescriptors);

// The first rounds fail while the library is starting, and the later ones at each step of connecting.
VERBENA_PEER(connect_with_few_descriptors) {
  const Venue venue(arguments);
  std::optional<Visit> visit;
  for (std::size_t count = 0; !visit; ++count) {
    ASSERT_LT(count, 16U);
    const DescriptorsLeft left(count);
    try {
      visit = venue.visit();
    } catch (const Error& error) {
      EXPECT_ERROR(throw Error(error), Errc::limit_reached, "the descriptor limit (ulimit -n) is 128");
    }
  }
  {
    const DescriptorsLeft none(0);
    EXPECT_TRUE(visit->works());
    EXPECT_ERROR(Address("localhost:7471").resolve(patience), Errc::limit_reached, "ulimit -n");
  }
  EXPECT_FALSE(Address("localhost:7471").resolve(patience).empty());
  EXPECT_TRUE(venue.visit().works());
}

TEST_P(NoDescriptors, EveryStepOfAClientNamesTheLimit) { expect_to_pass("connect_with_few_descriptors"); }

TEST_P(NoDescriptors, AListenerTurnsClientsAwayAtOnceAndServesThoseThatItHas) {
  Puppet host;
  const std::uint16_t port = host.listen(target().server);
  Visit before(target().client, port);
  host.order("leave 0");
  EXPECT_THROW(Visit(target().client, port), Error);
  EXPECT_TRUE(
      eventually([&] { return host.order("warning").find("(ulimit -n) is 128") != std::string::npos; }));
  EXPECT_TRUE(before.works());
  EXPECT_TRUE(stays_idle(host.process.pid(), sleep_through));

  host.order("leave 8");
  EXPECT_TRUE(Visit(target().client, port).works());
  EXPECT_EQ(host.process.wait(), 0);
}

TEST_P(NoDescriptors, AListenerThatHasNotEvenASpareWaitsWithoutSpinning) {
  Puppet host;
  const std::uint16_t port = host.listen(target().server);
  host.order("limit 3");
  const RawSocket caller = RawSocket::dial(target().server, port);
  EXPECT_TRUE(stays_idle(host.process.pid(), sleep_through));
  host.order("limit 128");
  EXPECT_TRUE(Visit(target().client, port).works());
}

// Sandboxes do this. poll() then refuses any list at all.
TEST_P(NoDescriptors, UnderALimitOfZeroWaitsStillSleepAndWake) {
  Puppet host;
  Visit visit(target().client, host.listen(target().server));
  const SoftLimit none(RLIMIT_NOFILE, 0);
  EXPECT_TRUE(visit.works());
  EXPECT_TRUE(
      stays_idle(::getpid(), [&](auto period) { EXPECT_FALSE(visit.side.events.get_event(period)); }));
  host.process.kill();
  EXPECT_TRUE(visit.side.await_end().error);
}

TEST_P(Exhaustion, AListenerThatMayNotAcceptDoesNotSpin) {
  Puppet host;
  host.order("refuse accept4");
  const RawSocket caller = RawSocket::dial(target().server, host.listen(target().server));
  EXPECT_TRUE(eventually([&] { return host.order("warning").starts_with("accept a connection"); }));
  EXPECT_TRUE(stays_idle(host.process.pid(), sleep_through));
}

VERBENA_PEER(connect_with_no_threads) {
  const Venue venue(arguments);
  std::optional<SoftLimit> none(std::in_place, RLIMIT_NPROC, 0);
  EXPECT_ERROR(venue.visit(), Errc::limit_reached, "(ulimit -u) is 0");
  none.reset();
  Visit visit = venue.visit();

  none.emplace(RLIMIT_NPROC, 0);
  EXPECT_ERROR(Address("localhost:7471").resolve(patience), Errc::limit_reached, "(ulimit -u) is 0");
  const auto connect_endpoint = [&] {
    EndpointGroup group({.transports = venue.transport});
    group.create_endpoint()->connect({"127.0.0.1", venue.port}, patience);
  };
  EXPECT_ERROR(connect_endpoint(), Errc::limit_reached, "(ulimit -u) is 0");
  EXPECT_TRUE(visit.works());
  EXPECT_TRUE(venue.visit().works());
  none.reset();
  connect_endpoint();
}

TEST_P(Exhaustion, OfThreads) { expect_to_pass("connect_with_no_threads"); }

std::size_t address_space_in_use() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<std::size_t>(::getpagesize());
}

VERBENA_PEER(allocate_with_little_address_space) {
  const Venue venue(arguments);
  Visit visit = venue.visit();
  const auto allocate = [&] { return visit.side.domain.allocate(256 * mib); };
  const auto make_queue = [&] { return CompletionQueue(Device::software(), {.capacity = 1U << 23U}); };
  {
    const SoftLimit little(RLIMIT_AS, address_space_in_use() + mib);
    EXPECT_ERROR(allocate(), Errc::limit_reached, "(ulimit -v)");
    EXPECT_ERROR(make_queue(), Errc::limit_reached, "(ulimit -v)");
    EXPECT_TRUE(visit.works());  // With no room for the peer's arena.
    EXPECT_TRUE(visit.works());
  }
  EXPECT_TRUE(allocate() && make_queue());
}

TEST_P(Exhaustion, OfAddressSpace) {
  if (under_sanitizer()) {
    GTEST_SKIP() << "a sanitizer ends a process that runs out of address space";
  }
  expect_to_pass("allocate_with_little_address_space");
}

// The software device locks nothing, unless the process has asked for all its memory to be locked.
VERBENA_PEER(allocate_with_little_lockable_memory) {
  const Venue venue(arguments);
  const SoftLimit little(RLIMIT_MEMLOCK, 32 * kib);
  Visit visit = venue.visit();
  EXPECT_TRUE(visit.side.domain.allocate(16 * mib));

  ASSERT_EQ(::mlockall(MCL_FUTURE), 0);
  EXPECT_ERROR(visit.side.domain.allocate(64 * mib), Errc::limit_reached, "the memlock limit is 32768 bytes");
  EXPECT_TRUE(visit.works());
  ASSERT_EQ(::munlockall(), 0);
  EXPECT_TRUE(visit.side.domain.allocate(64 * mib));
}

TEST_P(Exhaustion, OfLockableMemory) {
  if (under_sanitizer()) {
    GTEST_SKIP() << "a sanitizer ignores mlockall()";
  }
  expect_to_pass("allocate_with_little_lockable_memory");
}

// Shared memory is a file, and going past this limit raises a signal that is fatal by default.
VERBENA_PEER(connect_with_small_files) {
  const Venue venue(arguments);
  {
    const SoftLimit small(RLIMIT_FSIZE, 64 * kib);
    EXPECT_TRUE(venue.visit().works());
    // It is the server that makes the file.
    const Target target = Target::parse(arguments.at(0));
    const Listener listener(target);
    const Side client = Side::resolve(target, target.address(listener.port()), {});
    client.id.connect(patience);
    const Side server = listener.next_request();
    server.id.accept();
    if (venue.transport == Transport::shm) {
      EXPECT_ERROR(throw server.await(EventType::connect_error).error.value(), Errc::limit_reached,
                   "(ulimit -f)");
      EXPECT_ERROR(throw client.await(EventType::rejected).error.value(), Errc::rejected,
                   "ran out of resources");
    } else {
      client.await(EventType::established);
    }
  }
  EXPECT_TRUE(venue.visit().works());
}

TEST_P(Exhaustion, OfFileSize) { expect_to_pass("connect_with_small_files"); }

VERBENA_PEER(connect_with_two_ports) {
  Puppet host;
  const std::uint16_t port = port_from_line(host.order("listen tcp 127.0.0.1:7471"));
  const auto allow_ports = [](const char* range) {
    ASSERT_TRUE(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << range << std::flush);
  };
  allow_ports("40000 40001");
  std::array visits{Visit(Transport::tcp, port), Visit(Transport::tcp, port)};
  EXPECT_ERROR(Visit(Transport::tcp, port), Errc::limit_reached, "ip_local_port_range");
  EXPECT_TRUE(visits.front().works());
  allow_ports("40000 40003");
  EXPECT_TRUE(Visit(Transport::tcp, port).works());
}

TEST(NoLocalPorts, TheErrorNamesTheRange) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  if (::access("/proc/sys/net/ipv4/ip_local_port_range", W_OK) != 0) {
    GTEST_SKIP() << "/proc/sys is read-only here";
  }
  const NetworkNamespace network;
  EXPECT_EQ(ChildProcess::peer("connect_with_two_ports", {}, {.network = &network}).wait(), 0);
}

}  // namespace
}  // namespace verbena::test
