#pragma once

#include "provider/software/tuning.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::shm {

/// A pause in which polls leave a ring alone. A consumer that has caught up with a stream would take each
/// line from the producer while that fills it, and so hold it to one frame for each transfer between the
/// cores.
class Gathering {
 public:
  void start() noexcept { end_ = Clock::now() + tuning::gathering_time; }
  void stop() noexcept { end_ = {}; }
  [[nodiscard]] bool has_started() const noexcept { return end_ != Deadline(); }
  /// Stops it once its time is up.
  bool goes_on() noexcept {
    end_ = has_started() && Clock::now() < end_ ? end_ : Deadline();
    return has_started();
  }

 private:
  Deadline end_{};
};

}  // namespace verbena::software::shm
