#include <algorithm>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Devices : public VerbsTest {};
VERBENA_ON_EVERY_TARGET(Devices);

TEST_P(Devices, AConnectionsDeviceIsListedAndOpensByName) {
  connect();
  const Device device = client.id.device();
  const std::vector<Device> listed = Device::list(target().client);
  EXPECT_NE(std::ranges::find(listed, device), listed.end());
  EXPECT_EQ(Device::open(device.name()), device);
  EXPECT_EQ(device.kind() != DeviceKind::software, target().client == Transport::hardware);
  EXPECT_EQ(device.native_handle() != nullptr, target().client == Transport::hardware);
  EXPECT_FALSE(why_unavailable(target().client));
  EXPECT_EQ(client.domain.device(), device);
}

TEST_P(Devices, ReportLimitsAndAnActivePort) {
  connect();
  const DeviceLimits& limits = client.id.device().limits();
  EXPECT_GE(limits.max_region_size, 1024 * mib);
  EXPECT_GE(limits.max_message_size, 8 * mib);
  for (const std::uint32_t limit :
       {limits.max_regions, limits.max_queue_pairs, limits.max_requests, limits.max_elements,
        limits.max_read_elements, limits.max_completions, limits.max_initiator_depth,
        limits.max_responder_resources, limits.completion_vectors}) {
    EXPECT_GE(limit, 1U);
  }
  const std::vector<PortInfo> ports = client.id.device().ports();
  ASSERT_TRUE(std::ranges::any_of(ports, &PortInfo::active));
  EXPECT_EQ(ports.front().number, 1);
  EXPECT_FALSE(ports.front().link_layer.empty());
}

TEST_P(Devices, AConnectionOffersNoMoreThanItsDevice) {
  connect();
  const Capabilities best = client.id.device().capabilities();
  const Capabilities offered = client.id.capabilities();
  EXPECT_EQ(offered, client.queue.capabilities());
  EXPECT_LE(offered.atomics, best.atomics);
  EXPECT_LE(offered.immediate_data, best.immediate_data);
  EXPECT_LE(offered.receiver_not_ready_retry, best.receiver_not_ready_retry);
  EXPECT_EQ(offered.iwarp_framing,
            target().client == Transport::tcp || client.id.device().kind() == DeviceKind::iwarp);
}

// The tests of these features skip where they are missing, so something must insist on them.
TEST_P(Devices, TwoSoftwareEndsOfferEverything) {
  REQUIRE_SOFTWARE_DEVICE();
  connect();
  for (const Side* side : {&client, &server}) {
    const Capabilities offered = side->queue.capabilities();
    EXPECT_TRUE(offered.atomics && offered.immediate_data && offered.receiver_not_ready_retry);
    EXPECT_GT(side->id.device().limits().max_shared_receives, 0U);
  }
}

TEST(SoftwareDevice, IsOnEveryMachineAndListedLast) {
  EXPECT_EQ(Device::software().kind(), DeviceKind::software);
  EXPECT_EQ(Device::list(TransportSet::all()).back(), Device::software());
  EXPECT_EQ(Device::list({Transport::shm, Transport::tcp}), std::vector{Device::software()});
  EXPECT_ERROR(Device::open("no_such_device"), Errc::unsupported, Device::software().name());
}

TEST(EmptyHandles, FailWithoutCrashing) {
  WorkCompletion completion;
  EXPECT_FALSE(Device());
  EXPECT_ERROR(Device().name(), Errc::invalid_argument);
  EXPECT_ERROR(ProtectionDomain(Device()), Errc::invalid_argument);
  EXPECT_ERROR(ProtectionDomain().allocate(1), Errc::invalid_argument);
  EXPECT_ERROR(MemoryRegion().slice(), Errc::invalid_argument);
  EXPECT_ERROR(ConnectionId(EventChannel()), Errc::invalid_argument);
  EXPECT_ERROR(ConnectionId().listen(), Errc::invalid_argument);
  EXPECT_EQ(QueuePair().post_send(send({})).code(), Errc::invalid_argument);
  EXPECT_EQ(QueuePair().post_receive(receive()).code(), Errc::invalid_argument);
  EXPECT_EQ(SharedReceiveQueue().post_receive(receive()).code(), Errc::invalid_argument);
  EXPECT_EQ(CompletionQueue().wait({&completion, 1}, forever).code(), Errc::invalid_argument);
  EXPECT_FALSE(MemoryRegion().is_registered());
  MemoryRegion().deregister();
  CompletionQueue().close();
  ConnectionId().close();
}

}  // namespace
}  // namespace verbena::test
