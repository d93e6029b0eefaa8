// Regions and buffers.

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "support/verbs/verbs_test.hpp"
#include "verbena/verbs/buffer.hpp"

namespace verbena::test {
namespace {

class Memory : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      connect();
    }
  }

  // Whether the client finds the pattern `seed` at `remote`.
  ::testing::AssertionResult client_reads(const RemoteBuffer& remote, std::uint64_t seed) {
    const MemoryRegion sink = client.memory(remote.length);
    hand_over(server, client);
    client.run(read(sink, remote));
    return has_pattern(sink.bytes(), seed);
  }
};
VERBENA_ON_EVERY_TARGET(Memory);

TEST_P(Memory, ARegionDescribesTheCallersMemoryAtAnyAddress) {
  std::vector<std::byte> memory(5000);
  const std::span<std::byte> odd = std::span(memory).subspan(3, 4099);
  fill_pattern(odd, 1);
  const MemoryRegion region = server.domain.register_memory(odd, {.access = Access::remote_read});
  EXPECT_EQ(region.data(), odd.data());
  EXPECT_EQ(region.size(), odd.size());
  EXPECT_EQ(region.access(), Access::remote_read);
  EXPECT_EQ(region.protection_domain(), server.domain);
  EXPECT_EQ(region.remote(), (RemoteBuffer{region.address(), region.remote_key(), odd.size()}));
  EXPECT_THROW(static_cast<void>(region.slice(4000, 100)), std::out_of_range);
  EXPECT_TRUE(client_reads(region.remote(), 1));
}

TEST_P(Memory, AllocationsAreAlignedZeroedAndDistinct) {
  for (int round = 0; round < 2; ++round) {  // The second round gets what the first has soiled.
    std::vector<MemoryRegion> regions;
    for (const std::size_t alignment : {1U, 64U, 4096U, 1U << 20U}) {
      for (const std::size_t size : {1U, 100U, 4097U, 300'000U}) {
        const MemoryRegion& region =
            regions.emplace_back(server.domain.allocate(size, {.alignment = alignment}));
        EXPECT_EQ(region.size(), size);
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region.data()) % alignment, 0U);
        EXPECT_TRUE(is_zero(region.bytes()));
        fill_pattern(region.bytes(), regions.size());
      }
    }
    for (std::size_t index = 0; index < regions.size(); ++index) {
      EXPECT_TRUE(has_pattern(regions[index].bytes(), index + 1));
    }
  }
}

TEST_P(Memory, PrefaultedHugePagesAreAlignedAndResident) {
  const MemoryRegion region =
      server.domain.allocate(3 * mib, {.access = Access::all, .huge_pages = true, .prefault = true});
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region.data()) % (2 * mib), 0U);
  std::vector<unsigned char> pages(region.size() / static_cast<std::size_t>(::getpagesize()));
  ASSERT_EQ(::mincore(region.data(), region.size(), pages.data()), 0);
  EXPECT_TRUE(std::ranges::all_of(pages, [](unsigned char page) { return (page & 1U) != 0; }));
  fill_pattern(region.bytes().last(100), 1);
  EXPECT_TRUE(client_reads(region.remote().slice(3 * mib - 100, 100), 1));
}

TEST_P(Memory, ImpossibleRequestsAreRefused) {
  std::array<std::byte, 8> memory{};
  for (const Access access : {Access::remote_write, Access::remote_atomic}) {
    EXPECT_ERROR(server.domain.register_memory(memory, {.access = access}), Errc::invalid_argument,
                 "local_write");
    EXPECT_ERROR(server.domain.allocate(8, {.access = access}), Errc::invalid_argument, "local_write");
  }
  EXPECT_ERROR(server.domain.allocate(8, {.alignment = 48}), Errc::invalid_argument, "48");
  EXPECT_THROW(static_cast<void>(server.domain.allocate(~std::size_t{0})), Error);
}

TEST_P(Memory, DeregistrationReachesEveryCopyAndCanBeRepeated) {
  const MemoryRegion region = server.domain.allocate(8);
  const std::vector copies{region};
  EXPECT_TRUE(copies[0].is_registered());
  region.deregister();
  region.deregister();
  EXPECT_FALSE(copies[0].is_registered());
  EXPECT_TRUE(copies[0].bytes().empty());
}

TEST_P(Memory, TheSameBytesCanBeRegisteredTwice) {
  std::vector<std::byte> memory = make_pattern(1000, 1);
  const MemoryRegion first = server.domain.register_memory(memory, {.access = Access::all});
  const MemoryRegion second = server.domain.register_memory(memory, {.access = Access::remote_read});
  EXPECT_NE(first.remote_key(), second.remote_key());
  first.deregister();
  EXPECT_TRUE(client_reads(second.remote(), 1));
}

TEST_P(Memory, ManyRegionsEachKeepTheirOwnKeyAndBytes) {
  std::vector<MemoryRegion> regions;
  std::set<std::uint32_t> keys;
  const std::size_t count = scaled(2000);
  for (std::size_t index = 0; index < count; ++index) {
    regions.push_back(server.pattern(1 + index * 37 % 9000, index));
    keys.insert(regions.back().remote_key());
  }
  EXPECT_EQ(keys.size(), count);
  for (std::size_t index = 0; index < count; index += 13) {
    ASSERT_TRUE(client_reads(regions[index].remote(), index));
  }
}

TEST_P(Memory, ADomainLivesAsLongAsItsRegionsAndQueuePairs) {
  const MemoryRegion region = server.pattern(100, 1);
  server.domain = {};
  EXPECT_EQ(region.protection_domain(), server.queue.protection_domain());
  EXPECT_TRUE(client_reads(region.remote(), 1));
}

TEST_P(Memory, OffsetsBeyondFourGibibytesWork) {
  REQUIRE_SOFTWARE_DEVICE();  // An adapter would pin it all.
  constexpr std::size_t far = 4097 * mib;
  if (static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::getpagesize()) < far + 100) {
    GTEST_SKIP() << "this machine has too little memory to allocate that much";
  }
  const MemoryRegion region = server.domain.allocate(far + 100, {.access = Access::all});
  client.post(write(client.pattern(100, 1), region.remote().slice(far, 100)));
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(region.bytes().last(100), 1));
  EXPECT_TRUE(is_zero(region.bytes().subspan(mib, 100)));
}

TEST_P(Memory, SoftwareKeysFollowNoSequence) {
  REQUIRE_SOFTWARE_DEVICE();
  std::set<std::uint32_t> steps;
  std::uint32_t previous = 0;
  for (int count = 0; count < 64; ++count) {
    const std::uint32_t key = server.memory(8).remote_key();
    steps.insert(key - std::exchange(previous, key));
  }
  EXPECT_GT(steps.size(), 48U);
}

TEST_P(Memory, ABufferWorksInEveryDomainThatNamesIt) {
  std::vector<std::byte> own(1000);
  const std::array buffers{Buffer::allocate(server.domain, 1000, {.access = Access::all}),
                           Buffer::wrap(own, {.access = Access::all})};
  for (const Buffer& buffer : buffers) {
    fill_pattern(buffer.bytes().first(500), 1);
    server.post(receive(buffer.slice(500, 500)));
    client.run(send(buffer.slice(0, 500)));
    EXPECT_EQ(server.next_receive(), succeeded(0));
    EXPECT_TRUE(has_pattern(buffer.bytes().last(500), 1));
    EXPECT_TRUE(client_reads(server.domain.remote(buffer.slice(500, 500)), 1));

    const MemoryRegion region = buffer.region_in(client.domain);
    EXPECT_EQ(region, buffer.region_in(client.domain));
    EXPECT_NE(region, buffer.region_in(server.domain));
    buffer.deregister();
    EXPECT_FALSE(region.is_registered());
    EXPECT_TRUE(buffer.bytes().empty());
    EXPECT_ERROR(buffer.region_in(client.domain), Errc::closed);
  }
  EXPECT_ERROR(server.domain.remote(server.memory(8).slice()), Errc::invalid_argument, "Buffer");
}

TEST_P(Memory, ABufferThatNoPeerMayReachIsNotDescribed) {
  const Buffer buffer = Buffer::allocate(server.domain, 8);
  EXPECT_ERROR(server.domain.remote(buffer.slice()), Errc::invalid_argument, "no remote access");
}

TEST_P(Memory, ATypedViewHoldsWholeAlignedValues) {
  const MemoryRegion region = server.domain.allocate(20);
  EXPECT_EQ(region.as<std::uint64_t>().size(), 2U);
  EXPECT_EQ(std::as_bytes(region.as<std::uint64_t>()).data(), region.data());
  const Buffer odd = Buffer::wrap(region.bytes().subspan(1));
  EXPECT_EQ(odd.as<char>().size(), 19U);
  EXPECT_ERROR(odd.as<std::uint64_t>(), Errc::invalid_argument, "aligned");
}

}  // namespace
}  // namespace verbena::test
