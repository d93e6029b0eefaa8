// The memory that the device is to fill: what is yet to land there, and what has.

#include <algorithm>

#include "base/thread.hpp"
#include "provider/software/instruments/check/checker.hpp"
#include "provider/software/memory/shadow.hpp"

namespace verbena::software::check {

void Checker::expect_data(RangeIndex<Work>& index, Work& work) {
  for (Work::Piece& piece : work.pieces) {
    if (piece.memory.size() != 0) {
      index.add(piece.entry, piece.memory, work);
      if (hides_targets_) {
        shadow::hide(piece.memory);
      }
    }
  }
}

void Checker::forget_data(Work& work) noexcept {
  for (Work::Piece& piece : work.pieces) {
    latest_forgetting_ = RangeIndex<Work>::remove(piece.entry) ? now_ : latest_forgetting_;
  }
}

bool Checker::check_fence(const QueuePairRecord& pair, const Work& work, bool is_inline) {
  bool is_awaited = false;
  const auto is_unordered = [&](const Work& read) {
    is_awaited = true;
    // Another queue pair's read that has started may have landed, and the program have seen that.
    return read.facts.queue_pair == pair.number ? is_inline || read.facts.posted >= pair.latest_fence
                                                : read.facts.stage == Work::Stage::held;
  };
  for (const Work::Piece& piece : work.pieces) {
    if (const auto* const found = awaited_.find(piece.memory, is_unordered)) {
      const Work& read = *found->owner;
      reporter_.report({Kind::missing_fence, to_string(work.facts.opcode)},
                       {{"posted at", work.facts.posted_at}, {"read posted at", read.facts.posted_at}}, [&] {
                         const AddressRange both = common_part(piece.memory, found->range);
                         return fmt::format("{}: {} bytes at {:#x} are yet to be written by {}", work.name(),
                                            grouped(both.size()), both.start, read.name());
                       });
      break;
    }
  }
  return is_awaited;
}

bool Checker::may_have_been_filled(const Work& read) const {
  const auto is_another = [&](const Work& other) { return &other != &read; };
  return latest_forgetting_ >= read.facts.posted ||
         std::ranges::any_of(read.pieces, [&](const Work::Piece& piece) {
           return awaited_.find(piece.memory, is_another) != nullptr ||
                  expected_.find(piece.memory) != nullptr || landed_.find(piece.memory) != nullptr;
         });
}

void Checker::land(Work& work, std::uint32_t skipped, std::uint32_t length) {
  const auto is_another = [&](const Work& other) { return &other != &work; };
  bool is_reported = false;
  for (Work::Piece& piece : work.pieces) {
    RangeIndex<Work>::remove(piece.entry);
    const std::uint32_t end = std::min(length, piece.element.length);
    const std::uint32_t start = std::min(skipped, end);
    length -= end;
    skipped -= start;
    if (start == end || piece.memory.size() == 0) {
      continue;
    }
    const AddressRange filled{.start = piece.memory.start + start, .end = piece.memory.start + end};
    is_reported = is_reported || (work.facts.freed.size() != 0 && report_if_freed(work, filled));
    if (const auto* const found = is_reported ? nullptr : landed_.find(filled, is_another)) {
      const Work& earlier = *found->owner;
      is_reported = true;
      delays_.note_collision(*earlier.facts.posted_at);
      reporter_.report(Kind::overlapping_targets,
                       {{"posted at", work.facts.posted_at}, {"earlier one at", earlier.facts.posted_at}},
                       [&] {
                         const AddressRange both = common_part(filled, found->range);
                         return fmt::format("{}: {} bytes at {:#x} held the data of {}", work.name(),
                                            grouped(both.size()), both.start, earlier.name());
                       });
    }
    landed_.add(piece.entry, filled, work);
  }
}

Deadline Checker::end_of_pause(const Work& receive) {
  const auto is_at_risk = [&](const Work::Piece& piece) {
    return piece.entry.index != nullptr && expected_.find(piece.entry.range) != nullptr;
  };
  const Stack& place = *receive.facts.posted_at;
  return !delays_.has_collided(place) && std::ranges::any_of(receive.pieces, is_at_risk)
             ? delays_.start_pause(place, receive.pieces.front().memory.start)
             : Deadline();
}

// Any thread may be held up on its way back from a poll. A peer that sends meanwhile has not waited for the
// program to be done with the buffer.
void Checker::pause(CompletionQueue& queue, const Stack& place, Deadline end) {
  base::poll_with_backoff(end, [&] {
    queue.run_links();
    const Lock lock(*this);
    return delays_.has_collided(place);
  });
}

}  // namespace verbena::software::check
