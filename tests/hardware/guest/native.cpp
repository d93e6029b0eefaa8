// What reaches the device, as seen through the native handles.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/resource.h>
#include <unistd.h>

#include "hardware/guest/guest_test.hpp"

namespace verbena::test {
namespace {

class Native : public GuestTest {};
VERBENA_ON_BOTH_DRIVERS(Native);

ibv_qp_attr attributes_of(const Side& side) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  EXPECT_EQ(ibv_query_qp(side.queue.native_handle(), &attributes, IBV_QP_STATE | IBV_QP_AV, &initial), 0);
  return attributes;
}

TEST_P(Native, HandlesBelongTogether) {
  connect();
  ibv_context* context = client.id.device().native_handle();
  EXPECT_EQ(ibv_get_device_name(context->device), target().name + "0");
  EXPECT_EQ(client.domain.native_handle()->context, context);
  EXPECT_EQ(client.queue.native_handle()->pd, client.domain.native_handle());
  EXPECT_EQ(client.queue.native_handle()->qp_num, client.queue.number());
  EXPECT_EQ(client.id.native_handle()->verbs->device, context->device);
  EXPECT_EQ(SocketAddress::from_native(*rdma_get_peer_addr(client.id.native_handle())),
            server.id.local_address());
}

TEST_P(Native, LimitsAndCapabilitiesAreTheDevices) {
  connect();
  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(client.id.device().native_handle(), &device), 0);
  EXPECT_EQ(client.id.device().kind(), on_iwarp() ? DeviceKind::iwarp : DeviceKind::roce);
  EXPECT_EQ(client.id.device().limits().max_elements, device.max_sge);
  EXPECT_EQ(client.queue.limits().send_elements, on_iwarp() ? 6 : 10);
  EXPECT_EQ(client.queue.limits().read_elements, on_iwarp() ? 1 : 10);
  EXPECT_EQ(client.queue.capabilities(), (Capabilities{.atomics = !on_iwarp(),
                                                       .immediate_data = !on_iwarp(),
                                                       .receiver_not_ready_retry = !on_iwarp(),
                                                       .iwarp_framing = on_iwarp(),
                                                       .read_needs_remote_write = on_iwarp(),
                                                       .confirms_delivery = !on_iwarp(),
                                                       .pins_memory = true}));
}

TEST_P(Native, OptionsReachTheQueuePair) {
  if (on_iwarp()) {
    GTEST_SKIP() << "iWARP leaves retries and timeouts to TCP";
  }
  connect(
      {.connection = {.traffic_class = 0x68, .acknowledgement_timeout = 50ms},
       .parameters = {.initiator_depth = 2, .retry_count = 3, .receiver_not_ready_retries = 4}},
      {.connection = {.acknowledgement_timeout = 4096us}, .parameters = {.receiver_not_ready_retries = 5}});
  const ibv_qp_attr near = attributes_of(client);
  const ibv_qp_attr far = attributes_of(server);
  EXPECT_EQ(near.ah_attr.grh.traffic_class, 0x68);
  EXPECT_EQ(near.timeout, 14);  // 67 ms
  EXPECT_EQ(far.timeout, 10);   // 4.2 ms
  EXPECT_EQ(near.retry_cnt, 3);
  EXPECT_EQ(far.retry_cnt, 3);
  EXPECT_EQ(near.rnr_retry, 5);
  EXPECT_EQ(far.rnr_retry, 4);
  EXPECT_EQ(near.max_rd_atomic, 2);
}

TEST_P(Native, AnEditThatTheDriverRefusesCostsNoSlot) {
  connect();
  const MemoryRegion source = client.memory(4 * kib);
  auto method =
      client.queue.prepare_post_send(write(source.slice(0, 8), server.memory(4 * kib).remote()).inlined());
  ASSERT_OK(method.execute());
  method.work_request(0).sge(0).set_length(4 * kib);
  EXPECT_EQ(method.execute().code(), Errc::inline_too_large);
  EXPECT_EQ(client.queue.counters().sends_outstanding, 1);
  EXPECT_EQ(client.queue.counters().bytes_sent, 8);
  hand_over(client, server);
}

TEST_P(Native, ALoneRequestIsCheckedAndCountedAfterEveryEdit) {
  connect();
  const MemoryRegion local = client.memory(8);
  const RemoteBuffer remote = server.memory(8).remote();
  for (const SendRequest& request : {write(local, remote), read(local, remote)}) {
    const std::uint64_t before = client.queue.counters().bytes_sent;
    auto method = client.queue.prepare_post_send(request.signaled());
    for (const std::uint32_t elements : {1U, 1U, 0U, 1U}) {
      method.work_request(0).set_element_count(elements);
      ASSERT_OK(method.execute());
      EXPECT_EQ(client.next_send(), succeeded(0));
    }
    EXPECT_EQ(client.queue.counters().bytes_sent - before, 3 * local.size());
    if (request.opcode == Opcode::read) {
      method.work_request(0).set_flags(SendFlags::inlined);
      EXPECT_EQ(method.execute().code(), Errc::invalid_argument);
    }
  }
}

VERBENA_PEER(low_memlock) {
  const ProtectionDomain domain(Device::open(arguments.at(0)));
  const rlimit limit{.rlim_cur = 64 * kib, .rlim_max = 64 * kib};
  ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  ASSERT_EQ(::setuid(65534), 0);  // Root may lock any amount.
  EXPECT_ERROR(domain.allocate(mib), Errc::limit_reached, "the memlock limit is 65536 bytes; raise it");
  EXPECT_EQ(domain.allocate(4 * kib).bytes().size(), 4 * kib);
}

TEST_P(Native, ALowMemlockLimitIsNamedWithItsValue) {
  EXPECT_EQ(ChildProcess::peer("low_memlock", {target().name + "0"}).wait(), 0);
}

}  // namespace
}  // namespace verbena::test
