#pragma once

#include <algorithm>

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

/// A link's shortcut for requests of one element that can be carried out while they are being posted, and so
/// are only accounted for. It keeps its counts in registers, and gives them to the engine in finish().
///
/// It lives within one hold of the queue pair's lock, while the engine is ready.
class SendRun {
 public:
  explicit SendRun(Engine& engine) noexcept
      : engine_(engine),
        first_(engine.sends_.posted),
        room_(engine.sends_.sent == first_
                  ? engine.direct_slots_ - std::min(engine.direct_slots_, engine.sends_.in_use())
                  : 0) {}

  /// How many requests it may take in all.
  [[nodiscard]] std::uint32_t room() const noexcept { return room_; }
  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] Position position() const noexcept { return first_ + count_; }

  /// The flags that a request is to run with.
  [[nodiscard]] SendFlags flags_of(const detail::SendWr& request) const noexcept {
    return SendFlags{request.flags | engine_.forced_flags_};
  }
  /// Where the one element of `request` is, if that may be used and nothing holds the request back. Whatever
  /// is unusual or wrong gives null, and is left to the queue, which knows how to report it.
  template <detail::SendOpcode opcode>
  [[nodiscard, gnu::always_inline]] std::byte* admit(const detail::SendWr& request) const noexcept {
    const SendFlags flags{request.flags};
    if (request.opcode != opcode || request.element_count != 1 || has(flags, SendFlags::fenced) ||
        !engine_.may_issue(opcode)) [[unlikely]] {
      return nullptr;
    }
    const detail::Sge& element = *request.elements;
    if (has(flags, SendFlags::inlined)) {
      const bool fits = provider::check_inline(opcode, element.length, engine_.limits_) == Errc::none;
      return fits ? const_cast<std::byte*>(inline_source(element)) : nullptr;  // It is only read.
    }
    const Registration* found =
        engine_.keys().find(element.key, element.address, element.length, traits(opcode).local_access);
    return found != nullptr && found->is_plain() ? found->at(element.address) : nullptr;
  }

  /// The request is on its way, and gets no response.
  [[gnu::always_inline]] void note_sent(std::uint64_t id, detail::SendOpcode opcode, std::uint32_t length,
                                        SendFlags flags) noexcept {
    if (count_ == 0) {
      engine_.sends_.rewind_if_empty();
    }
    engine_.sends_.record(position(), id, opcode, length, flags);
    signaled_ += has(flags, SendFlags::signaled) ? 1U : 0U;
    bytes_ += length;
    engine_.packets_.note_sent_at_once(length);
    ++count_;
  }
  /// Ends a run of note_sent().
  [[gnu::always_inline]] void finish() noexcept {
    engine_.sends_.sent = engine_.sends_.posted = position();
    if (signaled_ != 0) {
      engine_.signaled_outstanding_ += signaled_;
    }
    engine_.count_posted(count_, bytes_);
  }

  /// The run's only request has succeeded, and so have all before it.
  [[gnu::always_inline]] void finish_with_success(std::uint64_t id, detail::SendOpcode opcode,
                                                  std::uint32_t length, SendFlags flags) noexcept {
    engine_.sends_.done = engine_.sends_.sent = engine_.sends_.posted = first_ + 1;
    engine_.count_posted(1, length);
    engine_.packets_.note_sent_at_once(length);
    if (!has(flags, SendFlags::signaled)) {
      return;
    }
    if (!engine_.report_done(id, traits(opcode).completion, length, CompletionStatus::success)) [[unlikely]] {
      engine_.fail_for_overflow();
    }
  }

 private:
  Engine& engine_;
  const Position first_;
  const std::uint32_t room_;
  std::uint32_t count_ = 0;
  std::uint32_t signaled_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace verbena::software
