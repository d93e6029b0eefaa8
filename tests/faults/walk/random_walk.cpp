// Every request ends exactly once, and delivered data is intact and in order.
//
// VERBENA_TEST_SEED repeats a walk's choices, though not its threads' timing. VERBENA_WALK_SECONDS makes the
// walk go on for that long.

#include <future>
#include <iostream>
#include <thread>

#include "faults/walk/walker.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

SideOptions random_options(Dice& dice, const ProtectionDomain& domain) {
  const auto up_to = [&](std::uint32_t most) { return static_cast<std::uint32_t>(1 + dice.below(most)); };
  return {.connection = {.acknowledgement_timeout = 100ms, .crc = dice.one_in(2)},
          .parameters = {.initiator_depth = static_cast<std::uint8_t>(up_to(16))},
          .domain = domain,
          .queue = {.sizes = {.sends = up_to(64),
                              .receives = Walker::batch_size,
                              .send_elements = up_to(5),
                              .receive_elements = up_to(5),
                              .inline_bytes = up_to(80) - 1}}};
}

// The life of one connection, with a thread for each direction. Returns how many requests succeeded.
std::size_t walk_connection(const Target& target, const Pair& domains, Dice& dice) {
  const SideOptions at_client = random_options(dice, domains.client.domain);
  const Pair pair = connect_pair(target, at_client, random_options(dice, domains.server.domain));
  std::atomic<bool> ending = false;
  Walker there(pair.client, pair.server, ending, dice.any());
  Walker back(pair.server, pair.client, ending, dice.any());
  const auto walk = [](Walker* walker) { EXPECT_NO_THROW(walker->walk()); };
  {
    const std::jthread other(walk, &back);
    walk(&there);
  }
  pair.client.id.close();
  pair.server.id.close();
  there.settle();
  back.settle();
  return there.successes() + back.successes();
}

class RandomWalk : public TargetTest {};
VERBENA_ON_EVERY_TARGET(RandomWalk);

TEST_P(RandomWalk, AgreesWithAModelOfMemoryAndCompletions) {
  const std::size_t connections = 2 + scaled(30);
  const auto seconds =
      std::chrono::seconds(std::stoul(environment_variable("VERBENA_WALK_SECONDS").value_or("0")));
  const Deadline end = Clock::now() + seconds;
  // Two connections live at a time, and register and deregister in the same two domains.
  const Pair domains = connect_pair(target());
  const auto lane = [&](std::uint64_t seed) {
    Dice dice(seed);
    std::size_t successes = 0;
    for (std::size_t count = 0; (count < connections || Clock::now() < end) && !HasFailure(); ++count) {
      SCOPED_TRACE("connection " + std::to_string(count) + " of the lane with seed " + std::to_string(seed));
      successes += walk_connection(target(), domains, dice);
    }
    return successes;
  };
  const std::uint64_t seed = random_seed();
  auto other = std::async(std::launch::async, lane, ~seed);
  const std::size_t successes = lane(seed) + other.get();
  EXPECT_GT(successes, 0U);
  std::cout << successes << " successful completions were checked\n";
}

}  // namespace
}  // namespace verbena::test
