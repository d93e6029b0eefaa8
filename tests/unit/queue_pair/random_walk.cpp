// Links are attached, detached and closed at random while other threads post, poll and sleep. Every accepted
// request is reported once, and no message that completed is lost, repeated or out of order.

#include <atomic>
#include <thread>

#include "faults/dice.hpp"
#include "unit/queue_pair/lone_end.hpp"

namespace verbena::test {
namespace {

/// The next completion, by one of the ways to wait, if it comes soon.
std::optional<WorkCompletion> try_next(const CompletionQueue& queue, Dice& dice) {
  WorkCompletion completion;
  const auto timeout = std::chrono::microseconds(dice.one_in(2) ? 0 : dice.below(300));
  const PollResult result =
      queue.wait({&completion, 1}, timeout, dice.one_in(2) ? WaitMode::sleep : WaitMode::spin_then_sleep);
  return result && result.count() == 1 ? std::optional(completion) : std::nullopt;
}

/// Posts through `post` until the queue pair is closed, and gives each completion to `take`.
template <typename Post, typename Take>
void keep_posting(const LoneEnd& end, const CompletionQueue& queue, std::uint64_t seed, Post post,
                  Take take) {
  Dice dice(seed);
  std::uint64_t accepted = 0;
  std::uint64_t reported = 0;
  const Deadline deadline = Clock::now() + patience;
  while ((end.queue.state() != QueuePairState::closed || reported != accepted) && Clock::now() < deadline) {
    accepted += accepted - reported < LoneEnd::slots && dice.one_in(2) && post(accepted) ? 1U : 0U;
    if (const auto completion = try_next(queue, dice)) {
      EXPECT_EQ(completion->id(), reported++);
      take(*completion);
    }
  }
  EXPECT_EQ(reported, accepted);
  EXPECT_TRUE(drain(queue).empty());
}

/// Returns how many messages arrived.
std::uint64_t walk(Dice& dice) {
  const LoneEnd sender;
  const LoneEnd receiver;
  std::uint64_t completed = 0;
  std::uint64_t arrived = 0;
  {
    const std::jthread sending([&, seed = dice.any()] {
      const auto post = [&](std::uint64_t id) {
        return static_cast<bool>(
            sender.queue.post_send(send_inline(std::as_bytes(std::span(&id, 1))).with_id(id).signaled()));
      };
      keep_posting(sender, sender.sends, seed, post,
                   [&](const WorkCompletion& done) { completed += done.is_success() ? 1U : 0U; });
    });
    const std::jthread receiving([&, seed = dice.any()] {
      const auto post = [&](std::uint64_t id) {
        return static_cast<bool>(
            receiver.queue.post_receive(receive(receiver.word(id % LoneEnd::slots)).with_id(id)));
      };
      keep_posting(receiver, receiver.receives, seed, post, [&](const WorkCompletion& done) {
        if (done.is_success()) {
          EXPECT_EQ(load_word(receiver.memory, 8 * (done.id() % LoneEnd::slots)), arrived++);
        }
      });
    });
    const auto either = [&]() -> const LoneEnd& { return dice.one_in(2) ? sender : receiver; };
    const auto pause = [&] { std::this_thread::sleep_for(std::chrono::microseconds(dice.magnitude(11))); };
    for (std::size_t links = 1 + dice.below(6); links > 0; --links) {
      sender.core->detach();
      receiver.core->detach();
      join(sender, receiver, dice.one_in(6) ? LoneEnd::OnLoss::flush : LoneEnd::OnLoss::stay_ready);
      pause();
      dice.one_in(6) ? either().core->disconnect() : either().core->detach();
      pause();
    }
    const std::jthread closing([&first = either()] { first.close(); });
    sender.close();
    receiver.close();
  }
  EXPECT_GE(arrived, completed);
  return arrived;
}

TEST(RandomWalk, OverAttachDetachAndClose) {
  Dice dice(random_seed());
  std::uint64_t arrived = 0;
  for (std::size_t round = 0; round < 20 + scaled(200) && !HasFailure(); ++round) {
    arrived += walk(dice);
  }
  EXPECT_GT(arrived, 0U);
}

}  // namespace
}  // namespace verbena::test
