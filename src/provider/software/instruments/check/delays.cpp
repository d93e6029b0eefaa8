#include "provider/software/instruments/check/delays.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace verbena::software::check {
namespace {

using std::chrono::microseconds;

constexpr std::array hold_steps{microseconds(100'000), microseconds(20'000), microseconds(4000),
                                microseconds(800),     microseconds(200),    microseconds(50)};

// A large program posts from many places, so there is a bound for all of them together.
constexpr std::chrono::seconds time_for_long_holds{2};
constexpr std::size_t first_short_step = 3;

// After the first from a place, pauses are short, and ever further apart. On a busy machine even a short one
// costs a turn on the processor.
constexpr microseconds short_pause{500};
constexpr microseconds first_gap{5'000};
constexpr std::uint8_t most_doublings = 8;

}  // namespace

Clock::duration Delays::hold_of(const Stack& place) const noexcept {
  const std::size_t step = place.number < histories_.size() ? histories_[place.number].expiries : 0;
  return hold_steps[spent_ < time_for_long_holds ? step : std::max(step, first_short_step)];
}

void Delays::note_expiry(const Stack& place) {
  spent_ += hold_of(place);
  if (History& history = history_of(place); history.expiries + 1U < hold_steps.size()) {
    ++history.expiries;
  }
}

Deadline Delays::start_pause(const Stack& place, std::uintptr_t buffer) {
  History& history = history_of(place);
  const Deadline now = Clock::now();
  if (now < history.next_pause) {
    return {};
  }
  // A program posts to one buffer from two places, at its start and in its loop. One long pause serves both.
  const bool is_long = history.next_pause == Deadline() && spent_ < time_for_long_holds &&
                       std::exchange(buffer_of_long_pause_, buffer) != buffer;
  spent_ += is_long ? hold_steps.front() : microseconds();
  const Deadline end = now + (is_long ? hold_steps.front() : short_pause);
  history.next_pause = end + (first_gap * (1 << history.doublings));
  history.doublings = std::min<std::uint8_t>(history.doublings + 1, most_doublings);
  return end;
}

}  // namespace verbena::software::check
