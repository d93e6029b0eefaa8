#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "provider/software/iwarp/extension.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::iwarp {

/// What the peer has been told of its requests. A receipt rides along with whatever else is sent. One that
/// the peer has asked for leaves at once, except in a dialogue, where it waits a moment for the answer.
class Receipts {
 public:
  [[nodiscard]] bool is_due() const noexcept { return due_ == Deadline(); }
  /// Until when one is waiting for an answer. Deadline::max() if none is.
  [[nodiscard]] Deadline deferred_until() const noexcept { return is_due() ? Deadline::max() : due_; }

  void on_carried_out() noexcept { ++carried_out_; }
  void on_own_request() noexcept { has_answered_ = true; }
  void on_asked() noexcept {
    answered_in_a_row_ = std::exchange(has_answered_, false) ? answered_in_a_row_ + 1 : 0;
    empty_polls_ = 0;
    const bool may_wait = answered_in_a_row_ >= shortest_dialogue && due_ == Deadline::max();
    due_ = may_wait ? Clock::now() + longest_delay : Deadline();
  }
  /// An application that polls on in vain is not about to answer.
  void on_poll(bool was_empty) noexcept {
    if (deferred_until() != Deadline::max() &&
        ((was_empty && ++empty_polls_ >= most_empty_polls) || Clock::now() >= due_)) {
      answered_in_a_row_ = 0;
      hurry();
    }
  }
  void hurry() noexcept { due_ = Deadline(); }

  /// What there is to tell.
  std::optional<Notice> announce() noexcept {
    due_ = Deadline::max();
    if (std::exchange(announced_, carried_out_) == carried_out_) {
      return std::nullopt;
    }
    return Notice{.kind = Notice::Kind::receipt, .value = carried_out_};
  }

 private:
  static constexpr std::uint64_t shortest_dialogue = 4;
  static constexpr std::uint32_t most_empty_polls = 16;
  static constexpr std::chrono::microseconds longest_delay{200};

  std::uint32_t carried_out_ = 0;
  std::uint32_t announced_ = 0;
  std::uint64_t answered_in_a_row_ = 0;
  std::uint32_t empty_polls_ = 0;
  bool has_answered_ = false;
  Deadline due_ = Deadline::max();
};

}  // namespace verbena::software::iwarp
