#pragma once

#include <cstdint>

#include "verbena/base/timeout.hpp"

namespace verbena::base {

/// Tells the core that this is a spin loop.
inline void relax_cpu() noexcept {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Paces the spinning at the start of one wait. Call keep_spinning() after each poll that found nothing.
///
/// A peer on another core answers soonest if we only spin. A peer on this core cannot answer until we yield.
/// And beside an unrelated busy thread a yield costs a whole time slice, so it is best to sleep. What
/// happens in a yield tells the three apart, and each thread remembers what it last found.
class Spinner {
 public:
  explicit Spinner(Timeout timeout) noexcept : timeout_(timeout) {}

  /// False once it is time to sleep, or the deadline has passed.
  bool keep_spinning() noexcept;
  /// The wait's deadline. The clock is first read here, so that a short wait never reads it.
  Deadline deadline() noexcept;

 private:
  Timeout timeout_;
  Deadline started_;
  std::uint32_t rounds_ = 0;
};

}  // namespace verbena::base
