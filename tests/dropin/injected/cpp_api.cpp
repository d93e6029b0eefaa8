// The faults as a program on the C++ API sees them, over shm and over tcp.

#include <csignal>

#include "conformance/allocation/allocation_counter.hpp"
#include "injecting.hpp"
#include "support/kernel_copies.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class InjectedInApi : public VerbsTest {
 protected:
  /// Its requests try for 80 ms.
  static constexpr ConnectionOptions impatient{.acknowledgement_timeout = 10ms};

  /// Runs `body` in a process of its own, with a pair whose client can write to `place`.
  void with_pair(const std::function<void()>& body, const ConnectionOptions& options = {}) {
    in_own_process([&] {
      connect({.connection = options}, {.connection = options});
      request = write(client.pattern(8, 1), (place = server.memory(8)).remote()).with_id(1).signaled();
      body();
    });
  }

  MemoryRegion place;
  SendRequest request = send({});
};
VERBENA_ON_EVERY_TARGET(InjectedInApi);

TEST_P(InjectedInApi, AStepFailsUnderTheNameOfItsCall) {
  for (const std::string call :
       {"ibv_alloc_pd", "ibv_reg_mr", "ibv_create_cq", "rdma_create_qp", "rdma_bind_addr", "rdma_listen",
        "rdma_resolve_addr", "rdma_connect", "rdma_accept"}) {
    with_pair([&] {
      inject("fail,nth=1,errno=EPERM,call=" + call);
      try {
        connect_pair(target()).client.memory(8);
        ADD_FAILURE() << call << " did not fail";
      } catch (const std::exception& error) {
        EXPECT_NE(std::string(error.what()).find("not permitted"), std::string::npos) << error.what();
      }
      connect();
      hand_over(client, server);
    });
  }
}

TEST_P(InjectedInApi, ADeliveredWriteLandsAndFails) {
  with_pair([&] {
    inject("error,delivered");
    client.post(request);
    EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::retry_exceeded));
    EXPECT_TRUE(client.fails());
    client.id.disconnect();
    server.await_end();
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  });
}

TEST_P(InjectedInApi, ADisconnectFlushesBothEnds) {
  with_pair([&] {
    server.post(receive().with_id(2));
    inject("disconnect,nth=1");
    client.post(request);
    EXPECT_FALSE(client.next_send().is_success());
    client.await_end();
    server.await_end();
    EXPECT_EQ(server.next_receive(), flushed(2));
  });
}

TEST_P(InjectedInApi, APartitionFailsARequestAndAConnect) {
  const auto body = [&] {
    const Listener listener(target());
    const Side caller = Side::resolve(target(), target().address(listener.port()));
    inject("partition");
    const Deadline start = Clock::now();
    client.post(request);
    EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::retry_exceeded));
    EXPECT_GE(Clock::now() - start, 80ms);
    caller.id.connect(100ms);
    EXPECT_ERROR(throw caller.await(EventType::unreachable).error.value(), Errc::timed_out);
    EXPECT_FALSE(listener.events.get_event(0s));
  };
  with_pair(body, impatient);
}

TEST_P(InjectedInApi, APartitionOfThePeersFailsARequestToo) {
  in_own_process([] {
    RemoteEnd remote(target(), Placement::allocated, 8, {.acknowledgement_timeout = 10ms, .keepalive = 1s});
    const SendRequest fetch = read(remote.local.memory(8), remote.memory).signaled();
    remote.local.run(fetch);
    inject("partition", remote.process.pid());
    EXPECT_TRUE(eventually([&] {
      remote.local.post(fetch);
      return !remote.local.next_send().is_success();
    }));
  });
}

TEST_P(InjectedInApi, ThePeersRequestSurvivesAPartitionThatEnds) {
  in_own_process([] {
    RemoteEnd remote(target(), Placement::ordinary, 256 * kib, {.acknowledgement_timeout = patience});
    const MemoryRegion copy = remote.local.memory(256 * kib);
    inject("partition", remote.process.pid());
    remote.local.post(read(copy, remote.memory).with_id(1).signaled());
    inject("clear", remote.process.pid());
    EXPECT_EQ(remote.local.next_send(), succeeded(1));
    EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  });
}

TEST_P(InjectedInApi, APortsChangesAndAnAddressChangeAreEvents) {
  const auto body = [&] {
    inject("port-down");
    EXPECT_ERROR(throw client.await(EventType::port_down).error.value(), Errc::device_failure);
    EXPECT_FALSE(client.id.device().ports().front().active);
    client.post(request);
    EXPECT_TRUE(stays_empty(client.sends));
    inject("clear");
    client.await(EventType::port_up);
    EXPECT_EQ(client.next_send(), succeeded(1));
    inject("address-change");
    client.await(EventType::address_changed);
  };
  with_pair(body, {.acknowledgement_timeout = patience});
}

TEST_P(InjectedInApi, ALostDeviceFlushesAndEndsEveryConnection) {
  for (const std::string fault : {"fatal", "remove"}) {
    with_pair([&] {
      server.post(receive().with_id(2));
      inject(fault);
      for (const Side* const side : {&client, &server}) {
        EXPECT_ERROR(throw side->await(EventType::device_removed).error.value(), Errc::device_failure);
        side->await_end();
      }
      EXPECT_EQ(server.next_receive(), flushed(2));
      EXPECT_ERROR(client.memory(8), Errc::device_failure);
      client = {};
      server = {};
    });
  }
}

// Only on the fastest path of all does a read need nothing of its target.
TEST_P(InjectedInApi, ClearGivesAProcessItsFastPathsBack) {
  if (!target().uses(Transport::shm) || !kernel_copies_between_processes()) {
    GTEST_SKIP() << needs_kernel_copies;
  }
  in_own_process([] {
    RemoteEnd remote(target(), Placement::ordinary, 8);
    const SendRequest fetch = read(remote.local.memory(8), remote.memory).signaled();
    const auto is_served_while_stopped = [&] {
      remote.local.run(fetch);
      remote.process.stop();
      remote.local.post(fetch);
      const bool is_served = eventually([&] { return !drain(remote.local.sends).empty(); }, a_moment);
      remote.process.signal(SIGCONT);
      EXPECT_TRUE(is_served || remote.local.next_send().is_success());
      return is_served;
    };
    EXPECT_TRUE(eventually(is_served_while_stopped));
    inject("error,after=3600s", remote.process.pid());
    EXPECT_FALSE(is_served_while_stopped());
    inject("clear", remote.process.pid());
    EXPECT_TRUE(eventually(is_served_while_stopped));
  });
}

TEST_P(InjectedInApi, ARequestAllocatesNothingWhileFaultsAreOn) {
  with_pair([&] {
    inject("delay,time=1us");
    inject("error,nth=1000000");
    const auto rounds = [&] {
      for (int round = 0; round < 100; ++round) {
        client.run(request);
      }
    };
    rounds();
    EXPECT_EQ(allocations_in(rounds), 0U);
    EXPECT_GT(allocations_in([&] { client.memory(8); }), 0U);
  });
}

}  // namespace
}  // namespace verbena::test
