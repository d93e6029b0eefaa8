// Sends, writes and reads that succeed.

#include <algorithm>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

// The room around a transfer, which must stay as it was. It also bounds how far a transfer is misaligned.
constexpr std::size_t margin = 64;

// Both sides of each size at which a transport might change its method.
std::vector<std::size_t> transfer_sizes() {
  std::vector<std::size_t> sizes{0, 1, 2, 3};
  for (const std::size_t edge : {8U, 32U, 48U, 56U, 64U, 256U, 1024U, 4096U, 8192U, 16384U, 65536U}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  sizes.insert(sizes.end(), {256 * kib + 1, (in_guest() ? 1 : 5) * mib + 3});
  return sizes;
}

class Transfers : public VerbsTest {
 protected:
  using Move = std::function<void(const Slice& from, const RemoteBuffer& from_remote, const Slice& to,
                                  const RemoteBuffer& to_remote)>;

  // Has `move` carry each size from memory of `source` to memory of `sink`, at changing alignments.
  static void move_every_size(Side& source, Side& sink, const Move& move) {
    const std::vector<std::size_t> sizes = transfer_sizes();
    const MemoryRegion from = source.pattern(sizes.back() + margin, 1);
    const MemoryRegion to = sink.memory(sizes.back() + 3 * margin);
    for (std::size_t step = 0; step < sizes.size(); ++step) {
      const std::size_t size = sizes[step];
      const std::size_t start = step * 5 % margin;
      const std::size_t place = margin + step * 3 % margin;
      const std::span<std::byte> around = to.bytes().first(place + size + margin);
      fill_pattern(around, 2);
      move(from.slice(start, size), from.remote().slice(start, size), to.slice(place, size),
           to.remote().slice(place, size));
      ASSERT_TRUE(has_pattern(around.subspan(place, size), 1, start)) << size << " bytes";
      ASSERT_TRUE(has_pattern(around.first(place), 2)) << "before " << size << " bytes";
      ASSERT_TRUE(has_pattern(around.last(margin), 2, place + size)) << "after " << size << " bytes";
    }
  }

  // Slices of `region` with these lengths, `gap` bytes apart.
  static std::vector<Slice> pieces(const MemoryRegion& region, const std::vector<std::size_t>& lengths,
                                   std::size_t gap) {
    std::vector<Slice> slices;
    std::size_t offset = 0;
    for (const std::size_t length : lengths) {
      slices.push_back(region.slice(offset, length));
      offset += length + gap;
    }
    return slices;
  }

  // The bytes that `slices` of `region` name, joined.
  static std::vector<std::byte> joined(const MemoryRegion& region, const std::vector<Slice>& slices) {
    std::vector<std::byte> bytes;
    for (const Slice& slice : slices) {
      const std::byte* start = region.data() + (slice.address() - region.address());
      bytes.insert(bytes.end(), start, start + slice.size());
    }
    return bytes;
  }
};
VERBENA_ON_EVERY_TARGET(Transfers);

TEST_P(Transfers, SendsOfEverySizeArriveIntact) {
  with_every_placement([&] {
    move_every_size(client, server, [&](const Slice& from, const auto&, const Slice& to, const auto&) {
      server.post(receive(to).with_id(from.size()));
      client.run(send(from));
      const WorkCompletion received = server.next_receive();
      EXPECT_EQ(received, succeeded(from.size()));
      EXPECT_EQ(received.length(), from.size());
    });
  });
}

TEST_P(Transfers, TryWriteMovesAllOrNothing) {
  connect();
  const MemoryRegion to = server.memory(64 * kib);
  const std::vector<std::byte> bytes = make_pattern(to.size(), 1);
  client.run(write(client.memory(to.size()), to.remote()));  // The first write may open the direct way.
  client.run(read(client.memory(1), to.remote()));           // It has landed.
  fill_pattern(to.bytes(), 2);
  EXPECT_FALSE(client.queue.try_write(bytes, to.remote().slice(0, 8)));
  EXPECT_TRUE(has_pattern(to.bytes(), 2));
  const bool is_direct = client.queue.capabilities().direct_write;
  // The peer opens the direct way in the background.
  EXPECT_TRUE(eventually([&] { return client.queue.try_write(bytes, to.remote()) == is_direct; }));
  EXPECT_TRUE(has_pattern(to.bytes(), is_direct ? 1 : 2));
}

TEST_P(Transfers, WritesOfEverySizeArriveIntact) {
  with_every_placement([&] {
    move_every_size(client, server, [&](const Slice& from, const auto&, const auto&, const RemoteBuffer& to) {
      client.post(write(from, to));
      hand_over(client, server);
    });
  });
}

TEST_P(Transfers, ReadsOfEverySizeArriveIntact) {
  with_every_placement([&] {
    move_every_size(server, client, [&](const auto&, const RemoteBuffer& from, const Slice& to, const auto&) {
      hand_over(server, client);
      EXPECT_EQ(client.run(read(to, from)).length(), to.size());
    });
  });
}

TEST_P(Transfers, TheServerCanSendFirst) {
  connect();
  const MemoryRegion inbox = client.memory(100);
  client.post(receive(inbox).with_id(1));
  server.run(send(server.pattern(100, 1)));
  EXPECT_EQ(client.next_receive(), succeeded(1));
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
}

TEST_P(Transfers, CompletionsDescribeTheirRequests) {
  connect();
  const MemoryRegion local = client.memory(100);
  const MemoryRegion remote = server.memory(100);
  const std::uint64_t wide_id = 0xfedc'ba98'7654'3210;
  server.post(receive(remote).with_id(~wide_id));

  for (const SendRequest& request :
       {write(local, remote.remote()), read(local, remote.remote()), send(local.slice(0, 30))}) {
    const WorkCompletion done = client.run(request.with_id(wide_id));
    EXPECT_EQ(done.id(), wide_id);
    EXPECT_EQ(done.opcode(), request.opcode);
    EXPECT_EQ(done.queue_pair_number(), client.queue.number());
    EXPECT_FALSE(done.is_receive());
  }
  const WorkCompletion received = server.next_receive();
  EXPECT_EQ(received, succeeded(~wide_id));
  EXPECT_EQ(received.opcode(), Opcode::receive);
  EXPECT_TRUE(received.is_receive());
  EXPECT_EQ(received.length(), 30U);
  EXPECT_EQ(received.immediate(), std::nullopt);
  EXPECT_EQ(received.queue_pair_number(), server.queue.number());
  EXPECT_NE(client.queue.number(), server.queue.number());
}

TEST_P(Transfers, AShortMessageLeavesTheRestOfItsReceiveAlone) {
  with_every_placement([&] {
    const MemoryRegion inbox = server.pattern(4096, 1);
    server.post(receive(inbox));
    client.run(send(client.pattern(13, 2)));
    EXPECT_EQ(server.next_receive().length(), 13U);
    EXPECT_TRUE(has_pattern(inbox.bytes().first(13), 2));
    EXPECT_TRUE(has_pattern(inbox.bytes().subspan(13), 1, 13));
  });
}

TEST_P(Transfers, OneSidedRequestsDoNotShowAtTheTarget) {
  connect();
  const MemoryRegion local = client.memory(100);
  const MemoryRegion remote = server.memory(100);
  server.post(receive());
  client.run(write(local, remote.remote()));
  client.run(read(local, remote.remote()));
  EXPECT_TRUE(stays_empty(server.receives));
  EXPECT_TRUE(drain(server.sends).empty());
}

TEST_P(Transfers, ZeroLengthReadsAndWritesIgnoreTheirKeys) {
  connect();
  const RemoteBuffer nowhere{.address = 0x1234, .key = 0xdead'be00, .length = 0};
  client.post({write({}, nowhere).with_id(1).signaled(), read({}, nowhere).with_id(2).signaled()});
  EXPECT_EQ(client.next_send(), succeeded(1));
  EXPECT_EQ(client.next_send(), succeeded(2));
  hand_over(client, server);
}

TEST_P(Transfers, ASendCarriesImmediateData) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(immediate_data);
    const MemoryRegion source = client.pattern(100 * kib, 1);
    const MemoryRegion inbox = server.memory(100 * kib);
    for (const std::uint32_t size : {0U, 8U, 100U * 1024}) {
      const std::uint32_t value = size * 0x0102'0304U;  // Zero is a value too.
      server.post(receive(inbox));
      client.run(send(source.slice(0, size)).with_immediate(value));
      const WorkCompletion received = server.next_receive();
      EXPECT_EQ(received.opcode(), Opcode::receive);
      EXPECT_EQ(received.immediate(), value);
      EXPECT_EQ(received.length(), size);
      EXPECT_TRUE(has_pattern(inbox.bytes().first(size), 1));
    }
  });
}

TEST_P(Transfers, AWriteWithImmediateUsesUpAReceiveAndLeavesItsMemoryAlone) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(immediate_data);
    const MemoryRegion source = client.pattern(300 * kib, 1);
    const MemoryRegion place = server.memory(300 * kib);
    const MemoryRegion inbox = server.pattern(16, 2);
    for (const std::uint32_t size : {0U, 8U, 300U * 1024}) {
      server.post(receive(inbox).with_id(size));
      const auto request = write(source.slice(0, size), place.remote()).with_immediate(0xa1b2'c3d4);
      EXPECT_EQ(client.run(request).opcode(), Opcode::write);
      const WorkCompletion received = server.next_receive();
      EXPECT_EQ(received, succeeded(size));
      EXPECT_EQ(received.opcode(), Opcode::receive_write_immediate);
      EXPECT_EQ(received.immediate(), 0xa1b2'c3d4);
      EXPECT_EQ(received.length(), size);
      EXPECT_TRUE(has_pattern(place.bytes().first(size), 1));
      EXPECT_TRUE(has_pattern(inbox.bytes(), 2));
    }
  });
}

TEST_P(Transfers, ListsAreGatheredAndScatteredAcrossUnequalBoundaries) {
  with_every_placement([&] {
    const MemoryRegion source = client.pattern(400 * kib, 1);
    for (const std::size_t scale : {1U, 70U, 9000U}) {
      const MemoryRegion inbox = server.memory(400 * kib);
      const MemoryRegion place = server.memory(31 * scale);
      const auto gathered = pieces(source, {scale, 17 * scale, 3 * scale, 10 * scale}, 7);
      const auto scattered = pieces(inbox, {5 * scale, 2 * scale, 24 * scale}, 11);
      server.post(receive(scattered));
      client.post(write(gathered, place.remote()));
      client.run(send(gathered));
      EXPECT_EQ(server.next_receive().length(), 31 * scale);
      EXPECT_TRUE(same_bytes(joined(inbox, scattered), joined(source, gathered)));
      EXPECT_TRUE(is_zero(inbox.bytes().subspan(5 * scale, 11)));
      EXPECT_TRUE(same_bytes(place.bytes(), joined(source, gathered)));
    }
  });
}

TEST_P(Transfers, AReadIsScattered) {
  with_every_placement([&] {
    const MemoryRegion source = server.pattern(100'000, 1);
    const MemoryRegion sink = client.memory(101'000);
    std::vector<std::size_t> lengths{70'001, 1, 29'998};
    lengths.resize(std::min<std::size_t>(lengths.size(), client.queue.limits().read_elements));
    const auto scattered = pieces(sink, lengths, 13);
    hand_over(server, client);
    client.run(read(scattered, source.remote()));
    EXPECT_TRUE(has_pattern(joined(sink, scattered), 1));
  });
}

TEST_P(Transfers, AListMayMixKindsOfMemoryAndHoldEmptyElements) {
  connect({.placement = Placement::ordinary});
  const MemoryRegion ordinary = client.pattern(50'000, 1);
  const MemoryRegion allocated = client.domain.allocate(50'000);
  fill_pattern(allocated.bytes(), 1, 50'000);
  const MemoryRegion inbox = server.memory(100'000);
  server.post(receive({inbox.slice(0, 0), inbox.slice()}));
  client.run(send({ordinary.slice(), ordinary.slice(0, 0), allocated.slice()}));
  EXPECT_EQ(server.next_receive().length(), 100'000U);
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
}

TEST_P(Transfers, EveryGrantedElementCanBeUsed) {
  connect();
  const std::uint32_t count = std::min(10U, client.id.device().limits().max_elements);
  ASSERT_GE(client.queue.limits().send_elements, count);
  ASSERT_GE(server.queue.limits().receive_elements, std::min(10U, server.id.device().limits().max_elements));
  const MemoryRegion source = client.pattern(4096, 1);
  const MemoryRegion inbox = server.memory(4096);
  const auto gathered = pieces(source, std::vector<std::size_t>(count, 101), 3);
  server.post(receive(inbox));
  client.run(send(gathered));
  EXPECT_TRUE(same_bytes(inbox.bytes().first(server.next_receive().length()), joined(source, gathered)));
}

TEST_P(Transfers, InlineDataNeedsNoKeyAndIsCopiedWhilePosting) {
  with_every_placement([&] {
    const std::uint32_t most = client.queue.limits().inline_bytes;
    ASSERT_GE(most, 64U);
    const MemoryRegion ahead = client.memory(mib);
    const MemoryRegion behind = server.memory(mib);
    const MemoryRegion inbox = server.memory(most);
    const MemoryRegion place = server.memory(most);
    std::vector<std::byte> text = make_pattern(most, 1);
    const std::span<const std::byte> view = text;
    server.post(receive(inbox));

    // The fence keeps both waiting while their source changes.
    client.post(
        {read(ahead, behind.remote()),
         write({Slice::unregistered(view.first(5)), Slice::unregistered(view.subspan(5))}, place.remote())
             .inlined()
             .fenced(),
         send_inline(text).signaled().with_id(1)});
    fill_pattern(text, 2);
    EXPECT_EQ(client.next_send(), succeeded(1));
    EXPECT_EQ(server.next_receive().length(), most);
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  });
}

TEST_P(Transfers, AReadSeesAnEarlierWrite) {
  with_every_placement([&] {
    for (const std::size_t size : {std::size_t{8}, 700 * kib}) {
      const MemoryRegion place = server.memory(size);
      const MemoryRegion back = client.memory(size);
      client.post(write(client.pattern(size, 1), place.remote()));
      client.run(read(back, place.remote()));
      EXPECT_TRUE(has_pattern(back.bytes(), 1));
    }
  });
}

TEST_P(Transfers, ASmallWriteNeverOvertakesALargeOne) {
  with_every_placement([&] {
    const MemoryRegion place = server.memory(mib);
    const MemoryRegion small = client.domain.allocate(8);
    fill_pattern(small.bytes(), 2);
    client.post(
        {write(client.pattern(mib, 1), place.remote()), write(small, place.remote().slice(mib - 8, 8))});
    hand_over(client, server);
    EXPECT_TRUE(has_pattern(place.bytes().first(mib - 8), 1));
    EXPECT_TRUE(has_pattern(place.bytes().last(8), 2));
  });
}

TEST_P(Transfers, AWriteNeverOvertakesASend) {
  with_every_placement([&] {
    const MemoryRegion place = server.memory(1000);
    server.post(receive(place));
    client.post({send(client.pattern(1000, 1)), write(client.pattern(1000, 2), place.remote())});
    const MemoryRegion back = client.memory(1000);
    client.run(read(back, place.remote()));
    EXPECT_EQ(server.next_receive(), succeeded(0));
    EXPECT_TRUE(has_pattern(back.bytes(), 2));
    EXPECT_TRUE(has_pattern(place.bytes(), 2));
  });
}

TEST_P(Transfers, AFenceWaitsForEarlierReads) {
  with_every_placement([&] {
    const MemoryRegion original = server.pattern(mib, 1);
    const MemoryRegion copy = server.memory(mib);
    const MemoryRegion between = client.memory(mib);
    hand_over(server, client);
    client.post({read(between, original.remote()), write(between, copy.remote()).fenced()});
    hand_over(client, server);
    EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  });
}

TEST_P(Transfers, ReadsBeyondTheInitiatorDepthWaitTheirTurn) {
  const ConnectionParameters shallow{.initiator_depth = 1, .responder_resources = 1};
  for (const Placement placement : placements) {
    connect({.placement = placement, .parameters = shallow}, {.placement = placement, .parameters = shallow});
    const MemoryRegion source = server.pattern(100 * kib, 1);
    const MemoryRegion sink = client.memory(100 * kib);
    hand_over(server, client);
    for (std::uint64_t id = 0; id < 100; ++id) {
      client.post(
          read(sink.slice(id * kib, kib), source.remote().slice(id * kib, kib)).with_id(id).signaled());
    }
    for (std::uint64_t id = 0; id < 100; ++id) {
      ASSERT_EQ(client.next_send(), succeeded(id));
    }
    EXPECT_TRUE(has_pattern(sink.bytes(), 1));
  }
}

TEST_P(Transfers, AnUnsignaledRequestIsDoneWithItsMemoryOnceALaterOneCompletes) {
  connect();
  constexpr std::size_t size = 16 * kib;
  const MemoryRegion source = client.memory(size);
  const MemoryRegion place = server.memory(size);
  const MemoryRegion inbox = server.memory(size);
  for (std::uint64_t round = 1; round <= 50; ++round) {
    fill_pattern(source.bytes(), round);
    server.post({receive(inbox), receive()});
    client.post(
        {write(source, place.remote()).with_id(1), send(source).with_id(2), send({}).with_id(3).signaled()});
    ASSERT_EQ(client.next_send(), succeeded(3));
    std::ranges::fill(source.bytes(), std::byte{});
    ASSERT_EQ(server.next_receive(), succeeded(0));
    ASSERT_EQ(server.next_receive(), succeeded(0));
    ASSERT_TRUE(has_pattern(place.bytes(), round));
    ASSERT_TRUE(has_pattern(inbox.bytes(), round));
  }
  EXPECT_EQ(client.queue.free_send_slots(), client.queue.limits().sends);
  EXPECT_TRUE(stays_empty(client.sends));
}

TEST_P(Transfers, LongUnsignaledRequestsTakeNoRoomInTheCompletionQueue) {
  connect();
  const CompletionQueue small(server.id.device(), {.capacity = 1});
  connect({}, {.queue = {.send_completions = small, .sizes = {.sends = 700}}});
  const SendRequest request = write(server.memory(4 * kib), client.memory(4 * kib).remote());
  for (int round = 0; round < 6; ++round) {
    client.post(receive());
    server.post(std::vector(100, request));
    server.post(send({}));
    ASSERT_EQ(client.next_receive(), succeeded(0));
  }
  server.post(request.with_id(1).signaled());
  EXPECT_EQ(next_completion(small), succeeded(1));
}

TEST_P(Transfers, AChainOfMixedRequestsCompletesInOrder) {
  with_every_placement([&] {
    const MemoryRegion local = client.memory(400 * kib);
    const MemoryRegion remote = server.memory(600 * kib);
    std::vector<SendRequest> chain;
    for (std::size_t round = 0; round < 20; ++round) {
      const std::size_t size = round % 4 == 0 ? 200 * kib : round;
      server.post(receive(remote.slice(400 * kib, size)).with_id(round));
      chain.push_back(read(local.slice(200 * kib, size), remote.remote()));
      chain.push_back(send(local.slice(0, size)));
      chain.push_back(write(local.slice(0, size), remote.remote().slice(200 * kib, size)));
    }
    for (std::size_t id = 0; id < chain.size(); ++id) {
      chain[id] = chain[id].with_id(id).signaled();
    }
    client.post(chain);
    for (std::size_t id = 0; id < chain.size(); ++id) {
      ASSERT_EQ(client.next_send(), succeeded(id));
    }
    for (std::size_t round = 0; round < 20; ++round) {
      ASSERT_EQ(server.next_receive(), succeeded(round));
    }
  });
}

TEST_P(Transfers, LargeTransfersCrossInBothDirectionsAtOnce) {
  const std::size_t size = (in_guest() ? 1 : 6) * mib;
  for (const Placement placement : placements) {
    connect(placement);
    const std::array<Side*, 2> sides{&client, &server};
    const std::array sources{client.pattern(size, 0), server.pattern(size, 1)};
    const std::array inboxes{client.memory(size), server.memory(size)};
    const std::array fetched{client.memory(size), server.memory(size)};
    for (const std::size_t self : {0U, 1U}) {
      sides[self]->post(receive(inboxes[self]));
    }
    for (const std::size_t self : {0U, 1U}) {
      sides[self]->post(
          {read(fetched[self], sources[1 - self].remote()).signaled(), send(sources[self]).signaled()});
    }
    for (const std::size_t self : {0U, 1U}) {
      EXPECT_EQ(sides[self]->next_send(), succeeded(0));
      EXPECT_EQ(sides[self]->next_send(), succeeded(0));
      EXPECT_EQ(sides[self]->next_receive(), succeeded(0));
      EXPECT_TRUE(has_pattern(inboxes[self].bytes(), 1 - self));
      EXPECT_TRUE(has_pattern(fetched[self].bytes(), 1 - self));
    }
  }
}

TEST_P(Transfers, ALongStreamOfChangingSizesKeepsItsOrder) {
  constexpr std::size_t batch = 50;
  constexpr std::size_t slot = 600;
  connect();
  const MemoryRegion source = client.pattern(2 * slot, 1);
  const MemoryRegion inbox = server.memory(batch * slot);
  for (std::size_t first = 0; first < scaled(10'000); first += batch) {
    for (std::size_t number = first; number < first + batch; ++number) {
      server.post(receive(inbox.slice(number % batch * slot, slot)).with_id(number));
      client.post(send(source.slice(number % 599, number % slot)));
    }
    client.run(write({}, inbox.remote()));
    for (std::size_t number = first; number < first + batch; ++number) {
      const WorkCompletion received = server.next_receive();
      ASSERT_EQ(received, succeeded(number));
      ASSERT_EQ(received.length(), number % slot);
      ASSERT_TRUE(has_pattern(inbox.bytes().subspan(number % batch * slot, number % slot), 1, number % 599));
    }
  }
}

}  // namespace
}  // namespace verbena::test
