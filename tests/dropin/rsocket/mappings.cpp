// riomap() and riowrite().

#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

/// What `from` has mapped or written is in place once this returns.
void catch_up(int from, int to) {
  send_text(from, "!");
  EXPECT_EQ(receive_text(to, 1), "!");
}

off_t map(int socket, std::span<std::byte> memory, off_t offset) {
  return riomap(socket, memory.data(), memory.size(), PROT_WRITE, 0, offset);
}

std::size_t write_at(int socket, std::span<const std::byte> bytes, off_t offset) {
  return riowrite(socket, bytes.data(), bytes.size(), offset, 0);
}

TEST(Mappings, AWriteLandsBeforeWhatIsSentAfterIt) {
  std::vector<std::byte> memory((1 << 20) + 200);
  const Pair pair(1);
  ASSERT_EQ(map(pair.server, memory, 5000), 5000);
  catch_up(pair.server, pair.client);
  for (const std::size_t size : {1U, 64U, 65U, 5000U, 1U << 20U}) {
    EXPECT_EQ(write_at(pair.client, make_pattern(size, size), 5100), size);
    catch_up(pair.client, pair.server);
    EXPECT_TRUE(is_zero(std::span(memory).first(100)));
    EXPECT_TRUE(has_pattern(std::span(memory).subspan(100, size), size));
    EXPECT_TRUE(is_zero(std::span(memory).subspan(100 + size)));
  }
  EXPECT_EQ(riounmap(pair.server, memory.data(), memory.size()), 0);
}

TEST(Mappings, ThePeersTableBoundsThem) {
  std::vector<std::byte> first(100);
  std::vector<std::byte> second(100);
  const Pair pair(1);
  EXPECT_EQ(map(pair.server, first, 0), 0);
  EXPECT_EQ(failure_of(map(pair.server, second, 100)), ENOMEM);
  EXPECT_EQ(failure_of(riounmap(pair.server, second.data(), second.size())), EINVAL);
  EXPECT_EQ(failure_of(riomap(pair.server, second.data(), second.size(), PROT_READ, 0, 0)), EINVAL);
  EXPECT_EQ(riounmap(pair.server, first.data(), first.size()), 0);

  const off_t offset = checked(map(pair.server, second, -1));
  catch_up(pair.server, pair.client);
  EXPECT_EQ(write_at(pair.client, make_pattern(100, 1), offset), 100);
  catch_up(pair.client, pair.server);
  EXPECT_TRUE(has_pattern(second, 1));
  EXPECT_EQ(riounmap(pair.server, second.data(), second.size()), 0);
}

TEST(Mappings, AWriteGoesOnIntoTheNextAndStopsAtAGap) {
  REQUIRE_DROP_IN("rdma-core spins at the end of a mapping");
  std::vector<std::byte> first(1000);
  std::vector<std::byte> second(1000);
  const Pair pair(2);
  checked(map(pair.server, second, 1000));
  checked(map(pair.server, first, 0));
  catch_up(pair.server, pair.client);
  EXPECT_EQ(write_at(pair.client, make_pattern(3000, 1), 0), 2000);
  catch_up(pair.client, pair.server);
  EXPECT_TRUE(has_pattern(first, 1));
  EXPECT_TRUE(has_pattern(second, 1, 1000));

  checked(riounmap(pair.server, first.data(), first.size()));
  catch_up(pair.server, pair.client);
  EXPECT_EQ(write_at(pair.client, make_pattern(10, 2), 0), 0);
  catch_up(pair.client, pair.server);
  EXPECT_TRUE(has_pattern(first, 1));
}

TEST(Mappings, TheyUseUpNeitherCreditsNorTheQueue) {
  REQUIRE_DROP_IN("rdma-core loses a credit with each");
  std::vector<std::byte> memory(8);
  const Pair pair(1);
  for (int round = 0; round < 1000; ++round) {
    checked(map(pair.server, memory, round));
    checked(riounmap(pair.server, memory.data(), memory.size()));
  }
  checked(map(pair.server, memory, 0));
  catch_up(pair.server, pair.client);
  for (std::uint64_t round = 1; round <= 1000; ++round) {
    ASSERT_EQ(write_at(pair.client, make_pattern(8, round), 0), 8);
  }
  catch_up(pair.client, pair.server);
  EXPECT_TRUE(has_pattern(memory, 1000));
}

}  // namespace
}  // namespace verbena::test::rs
