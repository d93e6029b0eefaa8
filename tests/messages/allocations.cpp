#include <cstdlib>
#include <new>

#include "channel_test.hpp"

namespace {
thread_local std::size_t allocations_of_this_thread = 0;
}  // namespace

// A sanitizer brings its own operator new, which then wins.
[[gnu::weak]] void* operator new(std::size_t size) {
  ++allocations_of_this_thread;
  if (void* const memory = std::malloc(size == 0 ? 1 : size)) {
    return memory;
  }
  throw std::bad_alloc();
}
[[gnu::weak]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::weak]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace verbena::test {
namespace {

class MessageAllocations : public ChannelTest {};
VERBENA_ON_EVERY_TARGET(MessageAllocations);

TEST_P(MessageAllocations, SmallMessagesNeedNone) {
  if (under_sanitizer() || in_guest() || target().client == Transport::tcp) {
    GTEST_SKIP() << "a sanitizer hides the count, the guest is slow, and tcp takes its buffers on demand";
  }
  const Pair pair = connect_pair();
  const auto message = make_pattern(8, 0);
  const auto exchange = [&] {
    for (int round = 0; round < 1000; ++round) {
      pair.client->send(message, patience).throw_if_failed();
      pair.server->send(pair.server->receive(patience, WaitMode::spin).throw_if_failed().bytes(), patience)
          .throw_if_failed();
      pair.client->receive(patience, WaitMode::spin).throw_if_failed();
    }
  };
  exchange();
  const std::size_t before = allocations_of_this_thread;
  ASSERT_GT(before, 0U);
  exchange();
  EXPECT_EQ(allocations_of_this_thread, before);
}

}  // namespace
}  // namespace verbena::test
