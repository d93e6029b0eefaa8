#pragma once

#include <algorithm>

#include "provider/software/queue_pair/link.hpp"

namespace verbena::software {

/// A link's shortcut for messages that arrive whole: it uses consecutive receives, and reports them straight
/// to the thread that polls. It keeps its counts in registers, and gives them to the engine in finish().
///
/// It lives within one hold of the queue pair's lock, while the engine is ready.
class ReceiveRun {
 public:
  /// It has room for at most `most` messages, and for none if a report could overtake an earlier one.
  [[gnu::always_inline]] ReceiveRun(Engine& engine, PollArray& array, std::uint32_t most) noexcept
      : engine_(engine), array_(array), completion_(array.completions + array.count) {
    if (!array.takes_next_of(engine.direct_receive_completions_)) [[unlikely]] {
      return;
    }
    if (engine.shared_ != nullptr) [[unlikely]] {
      receive_ = engine.claim_shared_receive();
      room_ = receive_ != nullptr ? 1 : 0;
    } else if (engine.receives_.available() != 0) [[likely]] {
      receive_ = &engine.receives_.front();
      room_ = most == 1
                  ? 1
                  : std::min({most, array.capacity - array.count, engine.receives_.available_in_a_row()});
    }
  }

  [[nodiscard]] bool has_room() const noexcept { return count_ != room_; }
  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }

  /// Whether the next receive surely takes a send of `length` bytes, at `target`.
  [[gnu::always_inline]] bool takes_send(std::uint32_t length, std::byte*& target) noexcept {
    return receive_->element_count == 1 && length <= receive_->only.length &&
           opens(receive_->only, Access::local_write, target);
  }
  /// Whether the key of `range` grants `needed` over it, at `target`. `needed` is the same throughout a run.
  [[gnu::always_inline]] bool opens(const detail::Sge& range, Access needed, std::byte*& target) noexcept {
    // A registration that has been found stays for as long as the lock is held.
    if (range.key != latest_->key) {
      const Registration* found =
          (needed == Access::local_write ? engine_.receive_keys() : engine_.keys()).find(range.key);
      if (found == nullptr || !found->is_plain() ||
          !has(found->access & (engine_.remote_access_ | Access::local_write), needed)) [[unlikely]] {
        return false;
      }
      latest_ = found;
    }
    if (!latest_->covers(range.address, range.length)) [[unlikely]] {
      return false;
    }
    target = latest_->at(range.address);
    return true;
  }

  /// What opens() last found.
  [[nodiscard]] const Registration& latest_registration() const noexcept { return *latest_; }

  [[gnu::always_inline]] void report(const Arrival& arrival) noexcept {
    engine_.completion_of(receive_++->id, CompletionStatus::success, arrival, nullptr)
        .write_to(*completion_++);
    bytes_ += arrival.length;
    engine_.packets_.add_later_received(arrival.length);
    ++count_;
  }
  /// Ends a run that has reported something.
  [[gnu::always_inline]] void finish() noexcept {
    array_.count += count_;
    engine_.counters_.bytes_received += bytes_;
    engine_.packets_.add_received(count_);
    if (engine_.shared_ != nullptr) [[unlikely]] {
      engine_.shared_claim_ = nullptr;
    } else {
      engine_.receives_.released.store(engine_.receives_.taken += count_, std::memory_order_relaxed);
    }
  }

 private:
  static inline constinit const Registration nothing{};  // It covers no byte.

  Engine& engine_;
  PollArray& array_;
  WorkCompletion* completion_;
  const Receive* receive_ = nullptr;
  const Registration* latest_ = &nothing;
  std::uint32_t room_ = 0;
  std::uint32_t count_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace verbena::software
