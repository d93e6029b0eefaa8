#pragma once

#include <cstdint>
#include <utility>

#include "verbena/base/timeout.hpp"

namespace verbena::software::iwarp {

/// Lets short requests that are posted one by one, in a stream, share a system call. The first two of a burst
/// leave at once.
class Coalescer {
 public:
  /// Whether the request that has just been posted may wait for the next.
  bool defers_post() noexcept {
    const Deadline now = Clock::now();
    in_a_row_ = now - std::exchange(latest_, now) <= longest_gap ? in_a_row_ + 1 : 0;
    if (in_a_row_ >= 2 && !is_holding()) {
      held_since_ = now;
    }
    return in_a_row_ >= 2 && now - held_since_ < longest_hold;
  }
  [[nodiscard]] bool is_holding() const noexcept { return held_since_ != Deadline::max(); }
  /// Whether requests are held, and their stream is still going.
  [[nodiscard]] bool expects_more() const noexcept {
    return is_holding() && Clock::now() - latest_ <= longest_gap;
  }
  /// The time in the system call is no gap in the stream.
  void on_sent() noexcept {
    held_since_ = Deadline::max();
    latest_ = Clock::now();
  }

 private:
  static constexpr std::chrono::microseconds longest_gap{2};
  static constexpr std::chrono::microseconds longest_hold{20};

  std::uint64_t in_a_row_ = 0;
  Deadline latest_{};
  Deadline held_since_ = Deadline::max();
};

}  // namespace verbena::software::iwarp
