#include "provider/software/instruments/check/delays.hpp"

#include <algorithm>
#include <array>

namespace verbena::software::check {
namespace {

using std::chrono::microseconds;

constexpr std::array hold_steps{microseconds(100'000), microseconds(20'000), microseconds(4000),
                                microseconds(800),     microseconds(200),    microseconds(50)};

// A large program posts from many places, so there is a bound for all of them together.
constexpr std::chrono::seconds time_for_long_holds{2};
constexpr std::size_t first_short_step = 3;

}  // namespace

Clock::duration Delays::of(const Stack& place) const noexcept {
  const std::size_t step = place.number < expiries_.size() ? expiries_[place.number] : 0;
  return hold_steps[spent_ < time_for_long_holds ? step : std::max(step, first_short_step)];
}

void Delays::note_expiry(const Stack& place) {
  spent_ += of(place);
  expiries_.resize(std::max(expiries_.size(), place.number + 1));
  if (expiries_[place.number] + 1U < hold_steps.size()) {
    ++expiries_[place.number];
  }
}

}  // namespace verbena::software::check
