// Moments in the protocol of the kernel's copies that are too short for a real peer to be stopped in. These
// tests set the shared words as a peer would have left them.

#include "support/kernel_copies.hpp"

#include <future>
#include <thread>

#include "provider/software/memory/backing.hpp"
#include "unit/queue_pair/lone_end.hpp"

namespace verbena::test {
namespace {

TEST(KernelCopies, DroppingTheRestOfAWriteThatWasTakenBackSparesTheNextMessage) {
  const LoneEnd sender(software::device(), {.is_reliable = false});
  const LoneEnd target(software::device(), {.is_reliable = false});
  std::vector<std::byte> bytes(100'000);  // Several frames.
  const MemoryRegion source = sender.domain.register_memory(bytes, {.access = Access::all});
  const MemoryRegion place = target.domain.register_memory(bytes, {.access = Access::all});
  target.core->set_remote_access(Access::none);
  auto [made, taken] = make_line();
  software::shm::Segment& segment = made->segment();
  // The sender takes the target to be running, so that the frames are there before the target is.
  segment.controls[1].status.state = software::shm::EndState::running;
  segment.controls[1].status.generation = UINT32_MAX;
  sender.attach(std::move(made), LoneEnd::OnLoss::flush);
  sender.queue.post_send(write(source, place.remote())).throw_if_failed();
  segment.requests[0][0].flags |= software::shm::Frame::is_void;
  ASSERT_NE(segment.requests[0][1].mark, 0U);
  target.receive_word(0);
  target.attach(std::move(taken), LoneEnd::OnLoss::flush);
  sender.send_word(5);
  EXPECT_EQ(next_completion(target.receives), succeeded(0));
  EXPECT_EQ(load_word(target.memory), 5U);
}

TEST(KernelCopies, TwoThreadsThatTakeTheSamePagesAwayBothWaitForACopy) {
  using software::Backing;
  const LoneEnd owner;
  const Access rights = Access::all;
  software::ExposureWords words{};
  software::CallWords call{};
  const software::KeyTable keys;
  const software::Exposure exposure(words, call, ::getpid(), keys, rights);
  if (words.gates == 0) {
    GTEST_SKIP() << needs_kernel_copies;
  }
  // A thread that keeps running stands for a peer's that is in its call.
  const std::jthread copier([&](const std::stop_token& stop) {
    for (call.thread = ::gettid(); !stop.stop_requested();) {
    }
  });
  ASSERT_TRUE(eventually([&] { return call.thread != 0; }));
  *reinterpret_cast<std::uint8_t*>(words.gates + words.gate) = 1;
  call.count = 1;
  const auto guard = [&] { Backing::guard(Backing::Range::of(owner.bytes.data(), owner.bytes.size())); };
  const std::future<void> first = std::async(std::launch::async, guard);
  EXPECT_TRUE(eventually([&] { return words.epoch != 0; }));
  const std::future<void> second = std::async(std::launch::async, guard);
  EXPECT_EQ(second.wait_for(100ms), std::future_status::timeout);
  call.count = 2;
  first.wait();
}

}  // namespace
}  // namespace verbena::test
