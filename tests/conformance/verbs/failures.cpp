// Requests that fail, and what becomes of their queue pairs.

#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

// Small and large requests take different paths.
constexpr std::array<std::size_t, 2> failure_sizes{16, 200 * kib};

std::uint32_t wrong_key(std::uint32_t key) { return key ^ 0x0055'0055U; }

class Failures : public VerbsTest {
 protected:
  // Runs `body` on a new pair for each kind of memory and each size.
  void with_every_path(const std::function<void(std::size_t size)>& body) {
    for (const Placement placement : placements) {
      for (const std::size_t size : failure_sizes) {
        connect(placement);
        SCOPED_TRACE(size);
        body(size);
      }
    }
  }

  // Memory of the server's that the client has used, so that whatever it may cache about the key is cached.
  MemoryRegion used_memory(std::size_t size, Access access = Access::all) {
    MemoryRegion region = server.pattern(size, 1, access);
    hand_over(server, client);
    if (has(access, Access::remote_read)) {
      client.run(read(client.memory(size), region.remote()));
    } else {
      client.run(write(client.pattern(size, 1), region.remote()));
    }
    hand_over(client, server);
    return region;
  }

  Slice with_wrong_key(std::size_t size) {
    const MemoryRegion region = client.memory(size);
    return Slice::raw(region.address(), size, wrong_key(region.local_key()));
  }

  ::testing::AssertionResult is_denied(const SendRequest& request) {
    return is_refused(client, request, CompletionStatus::remote_access_error);
  }

  // The request is unsignaled: a failure is reported all the same.
  void expect_local_fault(const SendRequest& request) {
    client.post(request.with_id(1));
    EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::local_protection_error));
    EXPECT_TRUE(client.fails());
  }
};
VERBENA_ON_EVERY_TARGET(Failures);

TEST_P(Failures, AWrongLocalKeyFailsEvenAnUnsignaledRequest) {
  with_every_path([&](std::size_t size) {
    server.post(receive(server.memory(size)));
    expect_local_fault(send(with_wrong_key(size)));
  });
  with_every_path([&](std::size_t size) {
    const MemoryRegion place = server.pattern(size, 1);
    expect_local_fault(write(with_wrong_key(size), place.remote()));
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  });
}

TEST_P(Failures, AReadIntoAWrongLocalKeyFails) {
  with_every_path([&](std::size_t size) {
    expect_local_fault(read(with_wrong_key(size), server.memory(size).remote()));
  });
}

TEST_P(Failures, AReadIntoMemoryWithoutLocalWriteFailsAndChangesNothing) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion constant = client.pattern(size, 1, Access::none);
    expect_local_fault(read(constant, server.memory(size).remote()));
    EXPECT_TRUE(has_pattern(constant.bytes(), 1));
  });
}

TEST_P(Failures, ALocalRangePastItsRegionFails) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion source = client.memory(size);
    expect_local_fault(
        write(Slice::raw(source.address() + 1, size, source.local_key()), server.memory(size).remote()));
  });
}

TEST_P(Failures, ALocalKeyOfAnotherDomainFails) {
  connect();
  const MemoryRegion foreign = ProtectionDomain(client.id.device()).allocate(16);
  expect_local_fault(write(foreign, server.memory(16).remote()));
}

TEST_P(Failures, ADeregisteredLocalKeyFails) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion source = client.memory(size);
    const SendRequest request = write(source, server.memory(size).remote());
    client.run(request);
    source.deregister();
    expect_local_fault(request);
  });
}

TEST_P(Failures, ALocalFaultLeavesThePeerHealthy) {
  connect();
  if (client.queue.capabilities().iwarp_framing) {
    GTEST_SKIP() << "any error ends an iWARP connection at both ends";
  }
  server.post(receive(server.memory(16)));
  expect_local_fault(send(with_wrong_key(16)));
  EXPECT_TRUE(stays_empty(server.receives));
  EXPECT_EQ(server.queue.state(), QueuePairState::ready);
}

TEST_P(Failures, AWriteWithAWrongRemoteKeyChangesNothing) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion place = used_memory(size);
    RemoteBuffer remote = place.remote();
    remote.key = wrong_key(remote.key);
    EXPECT_TRUE(is_denied(write(client.pattern(size, 2), remote)));
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  });
}

TEST_P(Failures, AReadWithAWrongRemoteKeyRevealsNothing) {
  with_every_path([&](std::size_t size) {
    RemoteBuffer remote = used_memory(size).remote();
    remote.key = wrong_key(remote.key);
    const MemoryRegion sink = client.memory(size);
    EXPECT_TRUE(is_denied(read(sink, remote)));
    EXPECT_TRUE(is_zero(sink.bytes()));
  });
}

TEST_P(Failures, ARemoteRangeOutsideItsRegionIsDenied) {
  for (const std::uint64_t shift : {std::uint64_t{1}, ~std::uint64_t{0}}) {
    for (const Opcode opcode : {Opcode::write, Opcode::read}) {
      with_every_path([&](std::size_t size) {
        RemoteBuffer remote = used_memory(size).remote();
        remote.address += shift;
        EXPECT_TRUE(is_denied({.opcode = opcode, .local = client.memory(size), .remote = remote}))
            << to_string(opcode) << " shifted by " << static_cast<std::int64_t>(shift);
      });
    }
  }
}

TEST_P(Failures, ARemoteRangeThatWrapsAroundIsDenied) {
  with_every_path([&](std::size_t size) {
    RemoteBuffer remote = used_memory(size).remote();
    remote.address = ~std::uint64_t{7};
    EXPECT_TRUE(is_denied(read(client.memory(size), remote)));
  });
}

TEST_P(Failures, AWritePastItsRegionLeavesTheNeighbouringBytesAlone) {
  connect();
  std::vector<std::byte> memory(300 * kib);
  const MemoryRegion middle =
      server.domain.register_memory(std::span(memory).subspan(101, 200 * kib), {.access = Access::all});
  RemoteBuffer remote = middle.remote();
  ++remote.length;
  EXPECT_TRUE(is_denied(write(client.pattern(remote.length, 1), remote)));
  middle.deregister();
  EXPECT_TRUE(is_zero(std::span(memory).first(101)));
  EXPECT_TRUE(is_zero(std::span(memory).subspan(101 + 200 * kib)));
}

TEST_P(Failures, AWriteNeedsTheRightToWrite) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion place = used_memory(size, Access::local_write | Access::remote_read);
    EXPECT_TRUE(is_denied(write(client.pattern(size, 2), place.remote())));
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  });
}

TEST_P(Failures, AReadNeedsTheRightToRead) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion secret = used_memory(size, Access::local_write | Access::remote_write);
    const MemoryRegion sink = client.memory(size);
    EXPECT_TRUE(is_denied(read(sink, secret.remote())));
    EXPECT_TRUE(is_zero(sink.bytes()));
  });
}

TEST_P(Failures, MemoryHasNoRemoteAccessUnlessAskedFor) {
  connect();
  const MemoryRegion plain = server.domain.allocate(16);
  EXPECT_TRUE(is_denied(read(client.memory(16), plain.remote())));
}

TEST_P(Failures, ARemoteKeyOfAnotherDomainIsDenied) {
  connect();
  const MemoryRegion foreign = ProtectionDomain(server.id.device()).allocate(16, {.access = Access::all});
  EXPECT_TRUE(is_denied(write(client.pattern(16, 1), foreign.remote())));
  EXPECT_TRUE(is_zero(foreign.bytes()));
}

TEST_P(Failures, ADeregisteredRemoteKeyDoesNotOpenTheNextRegion) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion old = used_memory(size);
    const RemoteBuffer stale = old.remote();
    old.deregister();
    const MemoryRegion next = server.memory(size);
    EXPECT_TRUE(is_denied(write(client.pattern(size, 2), stale)));
    EXPECT_TRUE(is_zero(next.bytes()));
  });
}

TEST_P(Failures, AShortReceiveFailsBothEnds) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion inbox = server.memory(size);
    server.post({receive(inbox.slice(0, size - 1)).with_id(1), receive(inbox).with_id(2)});
    EXPECT_TRUE(is_refused(client, send(client.pattern(size, 1)), CompletionStatus::remote_invalid_request));
    EXPECT_EQ(server.next_receive(), failed(1, CompletionStatus::local_length_error));
    EXPECT_EQ(server.next_receive(), flushed(2));
    EXPECT_TRUE(server.fails());
    EXPECT_TRUE(is_zero(inbox.bytes().last(1)));
  });
}

TEST_P(Failures, AReceiveIntoDeregisteredMemoryFailsBothEnds) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion inbox = server.memory(size);
    server.post(receive(inbox).with_id(1));
    inbox.deregister();
    EXPECT_TRUE(is_refused(client, send(client.pattern(size, 1)), CompletionStatus::remote_operation_error));
    EXPECT_EQ(server.next_receive(), failed(1, CompletionStatus::local_protection_error));
    EXPECT_TRUE(server.fails());
  });
}

TEST_P(Failures, AReceiveNeedsLocalWrite) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion constant = server.memory(size, Access::none);
    server.post(receive(constant).with_id(1));
    EXPECT_TRUE(is_refused(client, send(client.pattern(size, 1)), CompletionStatus::remote_operation_error));
    EXPECT_EQ(server.next_receive(), failed(1, CompletionStatus::local_protection_error));
    EXPECT_TRUE(is_zero(constant.bytes()));
  });
}

TEST_P(Failures, QueuedAndLaterRequestsAreFlushedInOrder) {
  for (const Placement placement : placements) {
    connect(placement);
    const MemoryRegion source = client.pattern(16, 1);
    const MemoryRegion place = server.memory(16);
    client.post({receive().with_id(10), receive().with_id(11)});
    client.post({write(with_wrong_key(16), place.remote()).with_id(1),
                 write(source, place.remote()).with_id(2),
                 write(source, place.remote()).with_id(3).signaled()});
    EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::local_protection_error));
    EXPECT_EQ(client.next_send(), flushed(2));
    EXPECT_EQ(client.next_send(), flushed(3));
    EXPECT_EQ(client.next_receive(), flushed(10));
    EXPECT_EQ(client.next_receive(), flushed(11));

    client.post(write(source, place.remote()).with_id(4));
    client.post(receive().with_id(12));
    EXPECT_EQ(client.next_send(), flushed(4));
    const WorkCompletion last = client.next_receive();
    EXPECT_EQ(last, flushed(12));
    EXPECT_EQ(last.queue_pair_number(), client.queue.number());
    EXPECT_TRUE(stays_empty(client.sends));
    EXPECT_TRUE(is_zero(place.bytes()));
  }
}

TEST_P(Failures, NothingPostedAfterADeniedRequestTakesEffect) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion later = used_memory(size);
    const MemoryRegion source = client.pattern(size, 2);
    const MemoryRegion closed = server.memory(size, Access::local_write);
    client.post({write(source, closed.remote()), write(source, later.remote())});
    EXPECT_TRUE(eventually([&] {
      drain(client.sends);  // An adapter may tell of the failure only in a completion.
      return client.queue.state() == QueuePairState::error;
    }));
    EXPECT_TRUE(has_pattern(later.bytes(), 1));
  });
}

TEST_P(Failures, RequestsBeforeTheFaultyOneSucceed) {
  with_every_path([&](std::size_t size) {
    const MemoryRegion source = used_memory(size);
    const MemoryRegion sink = client.memory(size);
    client.post({read(sink, source.remote()).with_id(1).signaled(),
                 write(with_wrong_key(16), source.remote()).with_id(2).fenced()});
    EXPECT_EQ(client.next_send(), succeeded(1));
    EXPECT_EQ(client.next_send(), failed(2, CompletionStatus::local_protection_error));
    EXPECT_TRUE(has_pattern(sink.bytes(), 1));
  });
}

TEST_P(Failures, TheQueuePairRemembersItsFirstError) {
  connect();
  EXPECT_FALSE(client.queue.error());
  const RemoteBuffer remote = server.memory(16).remote();
  client.post({write(with_wrong_key(16), remote).with_id(4711), write({}, remote).with_id(815)});
  const WorkCompletion first = client.next_send();
  EXPECT_EQ(client.next_send(), flushed(815));
  EXPECT_ERROR(first.throw_if_failed(), CompletionStatus::local_protection_error, "4711");
  client.id.close();
  EXPECT_ERROR(throw Error(client.queue.error().value()), CompletionStatus::local_protection_error, "4711");
}

TEST_P(Failures, ARequestToAFailedPeerFails) {
  connect({.connection = {.acknowledgement_timeout = 10ms}});
  const MemoryRegion place = server.memory(16);
  const MemoryRegion source = server.memory(16);
  server.post(send(Slice::raw(source.address(), 16, wrong_key(source.local_key()))));
  EXPECT_EQ(server.next_send(), failed(0, CompletionStatus::local_protection_error));
  ASSERT_TRUE(server.fails());
  client.post(read(client.memory(16), place.remote()).signaled());
  EXPECT_FALSE(client.next_send().is_success());
}

TEST_P(Failures, OneConnectionsFailureLeavesItsNeighboursAlone) {
  connect();
  Pair other = connect_pair(target(), {.domain = client.domain, .queue = {.send_completions = client.sends}},
                            {.domain = server.domain});
  EXPECT_TRUE(is_denied(read(client.memory(16), server.memory(16, Access::none).remote())));
  const MemoryRegion source = server.pattern(16, 1);
  const MemoryRegion sink = client.memory(16);
  hand_over(other.server, other.client);
  other.client.run(read(sink, source.remote()));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));
}

// Runs `request` over and over until it fails, and calls `interfere` once the stream is under way.
void interrupt_stream(const Side& side, const SendRequest& request, const std::function<void()>& interfere) {
  side.run(request);
  const std::jthread stream([&] {
    const Deadline deadline = Clock::now() + patience;
    do {
      ASSERT_LT(Clock::now(), deadline) << "the key still works";
      side.post(request.signaled());
    } while (side.next_send().is_success());
  });
  std::this_thread::sleep_for(2ms);
  interfere();
}

TEST_P(Failures, DeregistrationInMidStreamEndsAllAccessToTheCallersMemory) {
  for (std::size_t round = 0; round < scaled(20); ++round) {
    connect();
    std::vector<std::byte> memory(512 * kib);
    const MemoryRegion place = server.domain.register_memory(memory, {.access = Access::all});
    interrupt_stream(client, write(client.pattern(memory.size(), 1), place.remote()), [&] {
      place.deregister();
      fill_pattern(memory, 2);
    });
    ASSERT_TRUE(has_pattern(memory, 2));
  }
}

TEST_P(Failures, DeregistrationInMidStreamNeverSpoilsTheNextAllocation) {
  for (std::size_t round = 0; round < scaled(20); ++round) {
    connect();
    const MemoryRegion place = server.memory(512 * kib);
    MemoryRegion next;
    interrupt_stream(client, write(client.pattern(512 * kib, 1), place.remote()), [&] {
      place.deregister();
      next = server.memory(512 * kib);
    });
    ASSERT_TRUE(is_zero(next.bytes()));
  }
}

TEST_P(Failures, DeregisteringEitherEndOfAStreamOfReadsFailsIt) {
  for (const bool at_server : {false, true}) {
    with_every_path([&](std::size_t size) {
      const MemoryRegion source = server.memory(size);
      const MemoryRegion sink = client.memory(size);
      interrupt_stream(client, read(sink, source.remote()),
                       [&] { (at_server ? source : sink).deregister(); });
      EXPECT_TRUE(client.fails());
    });
  }
}

}  // namespace
}  // namespace verbena::test
