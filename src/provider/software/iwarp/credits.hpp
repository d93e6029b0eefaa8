#pragma once

#include <cstdint>
#include <optional>

#include "provider/software/iwarp/extension.hpp"

// Receive credits between two verbena peers. A credit is a running total of receives, so a later notice
// makes up for any that was skipped, and notices that cross on the wire do no harm. Totals wrap.

namespace verbena::software::iwarp {

constexpr bool is_ahead(std::uint32_t total, std::uint32_t other) noexcept {
  return static_cast<std::int32_t>(total - other) > 0;
}

/// How many of the peer's receives this side may still use up.
class SendCredit {
 public:
  [[nodiscard]] bool is_available() const noexcept { return is_ahead(limit_, used_); }
  /// Whether the waiting request has used up its retries.
  [[nodiscard]] bool has_expired() const noexcept { return wait_ == Wait::expired; }
  void use() noexcept { ++used_; }

  /// The demand for a request that finds no credit, the first time that it does.
  std::optional<Notice> demand() noexcept {
    if (wait_ != Wait::none) {
      return std::nullopt;
    }
    wait_ = Wait::demanded;
    return Notice{.kind = Notice::Kind::demand, .value = used_ + 1U};
  }

  void on_credit(std::uint32_t limit) noexcept {
    limit_ = limit;
    wait_ = is_available() ? Wait::none : wait_;
  }
  /// Returns whether that is news, with which the waiting request's time starts to run.
  bool on_not_ready() noexcept { return advance(Wait::demanded, Wait::not_ready); }
  void on_time_up() noexcept { advance(Wait::not_ready, Wait::expired); }

 private:
  enum class Wait : std::uint8_t { none, demanded, not_ready, expired };

  bool advance(Wait from, Wait to) noexcept {
    const bool applies = wait_ == from;
    wait_ = applies ? to : wait_;
    return applies;
  }

  std::uint32_t limit_ = 0;
  std::uint32_t used_ = 0;
  Wait wait_ = Wait::none;
};

/// What the peer has been told of this side's receives.
class ReceiveCredit {
 public:
  [[nodiscard]] std::uint32_t consumed() const noexcept { return consumed_; }
  /// Whether the peer is stopped until it hears of another receive.
  [[nodiscard]] bool is_demanded() const noexcept { return demanded_; }
  /// Whether a credit is worth a system call of its own, if `total` receives have been posted: the peer knows
  /// of at most half of them, and either has none left or sends without waiting for answers. Otherwise a
  /// credit only rides along with other bytes, as it always does in a ping-pong.
  [[nodiscard]] bool is_running_low(std::uint32_t total) const noexcept {
    return is_ahead(total, granted_) && total - granted_ >= granted_ - consumed_ &&
           (granted_ == consumed_ || consumed_ - consumed_when_told_ > 1);
  }

  void on_consumed() noexcept { ++consumed_; }
  void on_demand(std::uint32_t wanted) noexcept { demanded_ = is_ahead(wanted, granted_); }

  /// What there is to tell, if the peer may use up `total` receives in all.
  std::optional<Notice> announce(std::uint32_t total) noexcept {
    consumed_when_told_ = consumed_;
    if (is_ahead(total, granted_)) {
      granted_ = total;
      demanded_ = refused_ = false;
      return Notice{.kind = Notice::Kind::credit, .value = total};
    }
    if (demanded_ && !refused_) {
      refused_ = true;
      return Notice{.kind = Notice::Kind::not_ready, .value = granted_};
    }
    return std::nullopt;
  }

 private:
  std::uint32_t granted_ = 0;
  std::uint32_t consumed_ = 0;
  std::uint32_t consumed_when_told_ = 0;  // At the latest announce(), even if that had no news.
  bool demanded_ = false;
  bool refused_ = false;
};

}  // namespace verbena::software::iwarp
