// On shm a peer works on allocated memory by itself. Its owner may still reuse or free it at the first moment
// that verbs allow.

#include <fstream>
#include <thread>

#include "faults/dice.hpp"
#include "faults/puppet.hpp"

namespace verbena::test {
namespace {

class HandingBack : public SoftwareTest {
 protected:
  static constexpr std::size_t size = mib;

  void SetUp() override {
    SoftwareTest::SetUp();
    if (!target().uses(Transport::shm)) {
      GTEST_SKIP() << "only on shm does a peer touch this side's memory";
    }
  }

  // Repeats `use` until the arena that it uses has been mapped by the other end.
  static void warm_up(const std::function<void()>& use) {
    const auto arenas = [] {
      std::ifstream maps("/proc/self/maps");
      std::size_t count = 0;
      for (std::string line; std::getline(maps, line);) {
        count += line.find("verbena-arena") != std::string::npos ? 1U : 0U;
      }
      return count;
    };
    const std::size_t before = arenas();
    use();
    ASSERT_TRUE(eventually([&] { return arenas() > before; }));
    use();
  }

  void start_afresh() {
    client = {};
    server = {};
    connect();
  }

  Dice dice{random_seed()};
};
VERBENA_ON_EVERY_TARGET(HandingBack);

TEST_P(HandingBack, ASourceThatIsReusedOnceItsSendIsFlushedNeverArrivesChanged) {
  for (std::size_t round = 0; round < 2 + scaled(40); ++round) {
    start_afresh();
    const MemoryRegion source = client.pattern(size, 1);
    const MemoryRegion inbox = server.memory(size);
    warm_up([&] {
      server.post(receive(inbox));
      client.run(send(source));
      EXPECT_EQ(server.next_receive(), succeeded(0));
    });

    client.post(send(source).signaled());
    std::jthread receiver([&, pause = dice.pause(8)] {
      std::this_thread::sleep_for(pause);
      server.post(receive(inbox));
      drain(server.sends);
    });
    std::this_thread::sleep_for(dice.pause(8));
    client.id.disconnect();
    static_cast<void>(client.next_send());
    store_word(source, 0, size - 8);
    receiver.join();
    server.await_end();
    EXPECT_TRUE(!server.next_receive().is_success() || has_pattern(inbox.bytes(), 1));
  }
}

TEST_P(HandingBack, AWriteSucceedsThoughItsTargetIsFreedAtTheSightOfIt) {
  for (std::size_t round = 0; round < 2 + scaled(20); ++round) {
    start_afresh();
    const MemoryRegion source = client.memory(size);
    const MemoryRegion place = server.memory(size);
    warm_up([&] { client.run(write(source, place.remote())); });

    fill_pattern(source.bytes(), 1);
    const SendRequest request = write(source, place.remote()).signaled();
    std::atomic<bool> watching = false;
    const std::jthread owner([&] {
      const std::atomic_ref middle(*reinterpret_cast<std::uint64_t*>(place.data() + size / 4));
      for (const Deadline end = Clock::now() + patience; middle == 0 && Clock::now() < end;) {
        watching = true;
      }
      place.deregister();
    });
    ASSERT_TRUE(eventually([&] { return watching.load(); }));
    client.post(request);
    ASSERT_EQ(client.next_send(), succeeded(0));
  }
}

}  // namespace
}  // namespace verbena::test
