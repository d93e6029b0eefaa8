// The last word of a write lands last, for a target that spins on it.

#include <atomic>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class WriteOrder : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
  }

  using Requests = std::function<std::vector<SendRequest>(const Slice& source, const RemoteBuffer& target)>;

  /// Every byte of a round is the same. The watcher clears the last word, so it also sees one that lands
  /// twice.
  void watch_rounds(std::size_t size, const Requests& requests) {
    SCOPED_TRACE(std::to_string(size) + " bytes");
    const std::size_t rounds = 20 + scaled(std::min<std::size_t>(600, 16 * mib / size));
    const std::size_t start = (0 - size) % 8;
    const MemoryRegion source = client.memory(size);
    const MemoryRegion place = server.memory(start + size);
    const std::span<std::byte> body = place.bytes().subspan(start, size - 8);
    const std::atomic_ref last(*reinterpret_cast<std::uint64_t*>(place.data() + start + size - 8));
    const auto value_of = [](std::size_t round) { return static_cast<std::byte>(1 + (round % 255)); };
    const Deadline deadline = Clock::now() + 4 * patience;
    std::atomic<std::size_t> seen = 0;
    std::size_t torn = 0;
    std::jthread watcher([&] {
      for (std::size_t round = 0; round < rounds && Clock::now() < deadline; seen = ++round) {
        std::uint64_t word = 0;
        for (std::uint32_t looks = 1;
             (word = last.load()) == 0 && (looks % 4096 != 0 || Clock::now() < deadline); ++looks) {
          if (looks % 4096 == 0) {
            std::this_thread::yield();
          }
        }
        last = 0;
        // From the end, which a copy reaches last.
        const bool is_whole =
            word == 0x0101010101010101U * std::to_integer<std::uint64_t>(value_of(round)) &&
            std::all_of(body.rbegin(), body.rend(), [&](std::byte byte) { return byte == value_of(round); });
        torn += is_whole ? 0 : 1;
        static_cast<void>(server.queue.counters());  // Shows ThreadSanitizer the order that the peer keeps.
      }
    });
    for (std::size_t round = 0; round < rounds && Clock::now() < deadline; ++round) {
      std::ranges::fill(source.bytes(), value_of(round));
      std::vector<SendRequest> chain = requests(source.slice(0, size), place.remote().slice(start, size));
      chain.back() = chain.back().signaled();
      client.post(chain);
      ASSERT_EQ(client.next_send(), succeeded(0));
      while (seen <= round && Clock::now() < deadline) {
        std::this_thread::yield();
      }
    }
    watcher.join();
    EXPECT_EQ(seen, rounds);
    EXPECT_EQ(torn, 0);
  }

  void on_every_path(const std::function<void()>& body) {
    for (const Placement placement : placements) {
      const SideOptions options{.placement = placement,
                                .connection = {.crc = placement == Placement::allocated}};
      connect(options, options);
      body();
    }
  }
};
VERBENA_ON_EVERY_TARGET(WriteOrder);

TEST_P(WriteOrder, TheLastWordLandsLastAndWhole) {
  on_every_path([&] {
    // The odd sizes would end in a piece of half a word: of shm's ring, of an FPDU, and of a direct copy.
    for (const std::size_t size : {8UL, 24UL, 256UL, 4 * kib, (32 * kib) + 4, 64'708UL, mib + 4}) {
      watch_rounds(size, [](const Slice& source, const RemoteBuffer& target) {
        return std::vector{write(source, target)};
      });
    }
  });
}

TEST_P(WriteOrder, AWriteLandsAfterThoseBeforeIt) {
  on_every_path([&] {
    watch_rounds(64 * kib, [](const Slice& source, const RemoteBuffer& target) {
      const std::size_t body = target.length - 8;
      return std::vector{write(source.slice(0, body), target.slice(0, body)),
                         write(source.slice(body, 8), target.slice(body, 8))};
    });
  });
}

TEST_P(WriteOrder, ALastWordFromTwoElementsLandsWhole) {
  on_every_path([&] {
    watch_rounds(4 * kib, [](const Slice& source, const RemoteBuffer& target) {
      return std::vector{
          write({source.slice(0, target.length - 1), source.slice(target.length - 1, 1)}, target)};
    });
  });
}

TEST_P(WriteOrder, AReadOfOneWordIsNeverHalfDone) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "the device reads a word while the test changes it, which is a race by design";
  }
  on_every_path([&] {
    const MemoryRegion place = server.memory(8);
    const MemoryRegion copy = client.memory(8);
    const std::jthread changer([&](const std::stop_token& stop) {
      for (std::uint64_t word = 0; !stop.stop_requested(); word = ~word) {
        std::atomic_ref(*reinterpret_cast<std::uint64_t*>(place.data())).store(word);
      }
    });
    for (std::size_t round = 0; round < scaled(500); ++round) {
      client.run(read({copy.slice(0, 3), copy.slice(3, 5)}, place.remote()));
      ASSERT_TRUE(load_word(copy) == 0 || ~load_word(copy) == 0);
    }
  });
}

}  // namespace
}  // namespace verbena::test
