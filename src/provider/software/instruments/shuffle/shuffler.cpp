#include "provider/software/instruments/shuffle/shuffler.hpp"

#include <cstdlib>
#include <memory>
#include <string_view>

#include "provider/software/instruments/shuffle/shuffled_schedule.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"
#include "settings/faults.hpp"

namespace verbena::software::shuffle {

std::optional<std::uint64_t> seed_from_environment() {
  const char* const asked = std::getenv(settings::shuffle_variable);  // NOLINT(concurrency-mt-unsafe)
  if (asked == nullptr || std::string_view(asked) != "1") {
    return std::nullopt;
  }
  const char* const seed = std::getenv(settings::seed_variable);  // NOLINT(concurrency-mt-unsafe)
  return seed == nullptr || *seed == '\0' ? 0 : settings::parse_seed(seed);
}

void Shuffler::observe(const Happening& happening) noexcept {
  if (const auto* made = std::get_if<happening::QueuePairMade>(&happening)) {
    static_cast<QueuePair&>(made->queue_pair)
        .follow(std::make_unique<ShuffledSchedule>(dice_.of(queue_pairs_made_++), made->engine, gaps_));
  } else if (const auto* armed = std::get_if<happening::Armed>(&happening)) {
    gaps_.before_arming(armed->queue);
  } else if (const auto* unmade = std::get_if<happening::Unmade>(&happening)) {
    gaps_.take(unmade->object);
  }
}

}  // namespace verbena::software::shuffle
