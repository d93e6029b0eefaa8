#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "base/scope_exit.hpp"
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

/// How spinning has been paying.
struct SpinRecord {
  std::uint32_t credits = 0;
  std::uint32_t waits_without_spinning = 0;
};

/// The waiting of one blocking call: it spins for a while, and then sleeps.
///
/// A peer on another core answers soonest if we only spin. A peer on this core cannot answer until we yield.
/// And beside an unrelated busy thread a yield costs a whole time slice, so it is best to sleep. What
/// happens in a yield tells the three apart, and each thread remembers what it last found.
///
/// It spins only while that has been paying: while this thread's waits have been ending soon.
class Spinner {
 public:
  explicit Spinner(Timeout timeout) noexcept : timeout_(timeout) {}
  /// For an event loop, which keeps a record of its own. Its thread may have other work, and even be the one
  /// that causes what it waits for. So only a spell that finds something counts as having paid.
  explicit Spinner(SpinRecord& loop) noexcept : timeout_(forever), loop_(&loop) {}

  /// Calls `poll()` until it returns true, and returns false if the deadline comes first. Whenever a spell of
  /// spinning is over it calls `sleep(until)`, which may also end the wait by returning true. Where it must
  /// not block, `until` is `Deadline()`. A second wait has the deadline of the first.
  template <typename Poll, typename Sleep>
  [[gnu::always_inline]] bool wait(WaitMode mode, Poll poll, Sleep sleep) {
    bool spinning = mode != WaitMode::sleep;
    const ScopeExit learn([this] { end_wait(); });
    for (bool is_new_spell = true; !poll();) {
      if (std::exchange(is_new_spell, false) && rounds_ != 0) {
        *this = Spinner(deadline());
      }
      if (spinning && keep_spinning(mode)) {
        continue;
      }
      const bool is_over = timeout_.is_zero() || Clock::now() >= deadline();
      is_new_spell = spinning = mode == WaitMode::spin;
      if (const bool ended = sleep(is_over || spinning ? Deadline() : deadline()); ended || is_over) {
        return ended;
      }
    }
    return true;
  }

  /// For after each poll that found nothing. False once it is time to sleep, or the deadline has passed.
  bool keep_spinning(WaitMode mode = WaitMode::spin_then_sleep) noexcept;

  /// For a caller of keep_spinning(), once its wait is over, however it ended. It learns from how long that
  /// took.
  void end_wait() noexcept {
    if (rounds_ != 0) {
      learn_from_wait();
    }
  }
  /// The wait's deadline. The clock is first read here, so that a short wait never reads it.
  Deadline deadline() noexcept;

 private:
  bool spin_once() noexcept;
  void learn_from_wait() noexcept;

  Timeout timeout_;
  SpinRecord* loop_ = nullptr;
  Deadline started_;
  std::uint32_t rounds_ = 0;
  bool has_stopped_spinning_ = false;
};

/// The spinning of an event loop, whose spells may go on over many calls. For one thread at a time.
class LoopSpinner {
 public:
  /// For after each round that found nothing. False once it is time to sleep, and from then until one does.
  bool keep_spinning() noexcept {
    if (!spell_) {
      spell_.emplace(record_);
    }
    return !is_over_ && !(is_over_ = !spell_->keep_spinning());
  }
  /// For after each round that found something.
  void on_work() noexcept {
    if (spell_) {
      spell_->end_wait();
      spell_.reset();
      is_over_ = false;
    }
  }

 private:
  SpinRecord record_;
  std::optional<Spinner> spell_;
  bool is_over_ = false;
};

}  // namespace verbena::base
