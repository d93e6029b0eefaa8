#include "provider/software/instruments/shuffle/shuffler.hpp"

#include <chrono>
#include <cstdlib>
#include <string_view>

#include "provider/software/queue_pair/engine.hpp"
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
  if (const auto* posted = std::get_if<happening::Posted>(&happening)) {
    const std::scoped_lock lock(mutex_);
    if (const auto sender = senders_.find(&posted->engine); sender != senders_.end()) {
      if (const faults::Dice dice = sender->second.dice.of(posted->position); dice.hits(0.25)) {
        sender->second.starts[posted->position] = Clock::now() + dice.up_to(std::chrono::microseconds(500));
      }
    }
  } else if (const auto* finished = std::get_if<happening::Finished>(&happening)) {
    const std::scoped_lock lock(mutex_);
    if (const auto sender = senders_.find(&finished->engine); sender != senders_.end()) {
      sender->second.starts.erase(finished->position);
    }
  } else if (const auto* made = std::get_if<happening::QueuePairMade>(&happening);
             made != nullptr && made->engine.is_reliable()) {
    const std::scoped_lock lock(mutex_);
    senders_.insert_or_assign(&made->engine, Sender{.dice = dice_.of(++senders_made_)});
  } else if (const auto* unmade = std::get_if<happening::Unmade>(&happening)) {
    const std::scoped_lock lock(mutex_);
    senders_.erase(unmade->object);
  }
}

Gate::Verdict Shuffler::admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto sender = senders_.find(&engine); sender != senders_.end()) {
      const auto start = sender->second.starts.find(position);
      if (start != sender->second.starts.end() && Clock::now() < start->second) {
        return {.held_until = start->second};
      }
    }
  }
  return next_ != nullptr ? next_->admit(engine, request, position) : Verdict{};
}

}  // namespace verbena::software::shuffle
