#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "provider/software/iwarp/extension.hpp"
#include "provider/software/tuning.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::iwarp {

/// What the peer has been told of its requests.
///
/// A receipt is with the kernel before the application sees the message, so the peer gets it however this
/// process ends. But the kernel holds it back to go with the next bytes, unless the peer has asked for it.
/// Even then it waits a moment for the answer, if this end polls and has been answering.
class Receipts {
 public:
  /// Whether a receipt is to go on the wire now.
  [[nodiscard]] bool is_due() const noexcept { return wish_ == Wish::due; }
  [[nodiscard]] bool has_news() const noexcept { return announced_ != carried_out_; }

  void on_carried_out() noexcept { ++carried_out_; }
  void on_own_request() noexcept { has_answered_ = true; }

  void on_asked() noexcept {
    answered_in_a_row_ = std::exchange(has_answered_, false) ? answered_in_a_row_ + 1 : 0;
    empty_polls_ = 0;
    wish_ =
        answered_in_a_row_ >= tuning::shortest_dialogue && wish_ == Wish::none ? Wish::deferred : Wish::due;
  }

  /// An application that polls on in vain is not about to answer.
  void on_poll(bool was_empty) noexcept {
    if (wish_ == Wish::deferred && was_empty && ++empty_polls_ >= tuning::polls_before_receipt) {
      hurry();
    }
  }

  /// Returns whether one was waiting for an answer.
  bool hurry() noexcept {
    if (wish_ != Wish::deferred) {
      return false;
    }
    answered_in_a_row_ = 0;
    wish_ = Wish::due;
    return true;
  }

  /// What there is to tell, in bytes that leave at once. One that is due is repeated, which pushes out the
  /// copy that the kernel holds.
  std::optional<Notice> announce() noexcept {
    return std::exchange(wish_, Wish::none) == Wish::due || has_news() ? std::optional(take()) : std::nullopt;
  }

  /// For bytes that the kernel holds back.
  Notice take() noexcept { return {.kind = Notice::Kind::receipt, .value = announced_ = carried_out_}; }

 private:
  enum class Wish : std::uint8_t { none, deferred, due };

  std::uint32_t carried_out_ = 0;
  std::uint32_t announced_ = 0;
  std::uint64_t answered_in_a_row_ = 0;
  std::uint32_t empty_polls_ = 0;
  bool has_answered_ = false;
  Wish wish_ = Wish::none;
};

}  // namespace verbena::software::iwarp
