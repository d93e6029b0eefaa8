#include <set>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Atomics : public VerbsTest {};
VERBENA_ON_EVERY_TARGET(Atomics);

TEST_P(Atomics, FetchAddReturnsTheOldValueAndWrapsAround) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(atomics);
    const MemoryRegion words = server.memory(24);
    const MemoryRegion result = client.memory(8);
    const RemoteBuffer middle = words.remote().slice(8, 8);
    store_word(words, 0x0102'0304'ffff'ffff, 8);
    hand_over(server, client);

    const WorkCompletion done = client.run(fetch_add(result.slice(), middle, 1));
    EXPECT_EQ(done.opcode(), Opcode::fetch_add);
    EXPECT_EQ(done.length(), 8U);
    EXPECT_EQ(load_word(result), 0x0102'0304'ffff'ffffU);
    client.run(fetch_add(result.slice(), middle, ~std::uint64_t{1}));
    EXPECT_EQ(load_word(result), 0x0102'0305'0000'0000U);

    hand_over(client, server);
    EXPECT_EQ(load_word(words, 8), 0x0102'0304'ffff'fffeU);
    EXPECT_EQ(load_word(words, 0) | load_word(words, 16), 0U);
  });
}

TEST_P(Atomics, CompareSwapStoresOnlyOnAMatch) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(atomics);
    constexpr std::uint64_t value = 0x1122'3344'5566'7788;
    const MemoryRegion word = server.memory(8);
    const MemoryRegion result = client.pattern(8, 1);

    EXPECT_EQ(client.run(compare_swap(result.slice(), word.remote(), 0, value)).opcode(),
              Opcode::compare_swap);
    EXPECT_EQ(load_word(result), 0U);
    client.run(compare_swap(result.slice(), word.remote(), value & 0xffff'ffff, 5));
    EXPECT_EQ(load_word(result), value);
    hand_over(client, server);
    EXPECT_EQ(load_word(word), value);
  });
}

TEST_P(Atomics, KeepTheirPlaceAmongWritesAndReads) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(atomics);
    const MemoryRegion word = server.memory(8);
    const MemoryRegion local = client.memory(32);
    store_word(local, 40);
    client.post({write(local.slice(0, 8), word.remote()), fetch_add(local.slice(9, 8), word.remote(), 2)});
    client.run(read(local.slice(24, 8), word.remote()));
    EXPECT_EQ(load_word(local, 9), 40U);
    EXPECT_EQ(load_word(local, 24), 42U);
  });
}

TEST_P(Atomics, FromSeveralConnectionsNeverSeeTheSameValue) {
  const std::size_t rounds = scaled(1000);
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(atomics);
    const MemoryRegion counter = server.memory(8);
    std::array<std::vector<std::uint64_t>, 3> seen;
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (std::vector<std::uint64_t>& values : seen) {
      threads.emplace_back([&, pair = connect_pair(target(), {}, {.domain = server.domain})]() mutable {
        const MemoryRegion result = pair.client.memory(8);
        while (values.size() < rounds) {
          pair.client.run(fetch_add(result.slice(), counter.remote(), 1));
          values.push_back(load_word(result));
        }
      });
    }
    threads.clear();
    std::set<std::uint64_t> distinct;
    for (const std::vector<std::uint64_t>& values : seen) {
      distinct.insert(values.begin(), values.end());
    }
    EXPECT_EQ(distinct.size(), seen.size() * rounds);
    EXPECT_EQ(load_word(counter), seen.size() * rounds);
  }
}

TEST_P(Atomics, AMisalignedOneFailsAndChangesNothing) {
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(atomics);
    const MemoryRegion words = server.pattern(16, 1);
    EXPECT_TRUE(is_refused(client, fetch_add(client.memory(8).slice(), words.remote().slice(4, 8), 1),
                           CompletionStatus::remote_invalid_request));
    EXPECT_TRUE(has_pattern(words.bytes(), 1));
  }
}

TEST_P(Atomics, NeedTheirOwnRight) {
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(atomics);
    const MemoryRegion word = server.memory(8, without(Access::all, Access::remote_atomic));
    EXPECT_TRUE(is_refused(client, compare_swap(client.memory(8).slice(), word.remote(), 0, 1),
                           CompletionStatus::remote_access_error));
    EXPECT_EQ(load_word(word), 0U);
  }
}

TEST_P(Atomics, CannotReachPastTheRegion) {
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(atomics);
    RemoteBuffer last = server.memory(12).remote();
    last.address += 8;
    EXPECT_TRUE(is_refused(client, fetch_add(client.memory(8).slice(), last, 1),
                           CompletionStatus::remote_access_error));
  }
}

TEST_P(Atomics, AResultOfTheWrongSizeIsRefusedWhilePosting) {
  connect();
  REQUIRE_CAPABILITY(atomics);
  const auto request = fetch_add(client.memory(4).slice(), server.memory(8).remote(), 1);
  EXPECT_EQ(client.queue.post_send(request).code(), Errc::invalid_argument);
  hand_over(client, server);
}

// A connection either does what its capabilities say, which the other tests show, or refuses at once.
TEST_P(Atomics, AndImmediateDataAreAcceptedExactlyWhereOffered) {
  connect();
  const Capabilities offered = client.queue.capabilities();
  const MemoryRegion local = client.memory(8);
  const MemoryRegion remote = server.memory(8);
  server.post(receive());
  EXPECT_EQ(client.queue.post_send(fetch_add(local.slice(), remote.remote(), 1)).code(),
            offered.atomics ? Errc::none : Errc::unsupported);
  EXPECT_EQ(client.queue.post_send(send({}).with_immediate(1)).code(),
            offered.immediate_data ? Errc::none : Errc::unsupported);
  EXPECT_EQ(client.run(read(local, remote.remote()).with_id(1)), succeeded(1));
}

}  // namespace
}  // namespace verbena::test
