// The order of a completion queue's entries, which CausalOrder changes.

#include <vector>

#include "provider/software/queues/completion_queue.hpp"

namespace verbena::software {
namespace {

bool is_message(const Completion& entry) noexcept { return entry.status == 0 && entry.is_of_receive(); }
bool is_successful_request(const Completion& entry) noexcept {
  return entry.status == 0 && !entry.is_of_receive();
}

}  // namespace

std::uint32_t CompletionQueue::first_unplaced() noexcept {
  std::uint32_t index = size_.load(std::memory_order_relaxed);
  while (index != 0 && entry_at(index - 1).order != Completion::Order::placed) {
    --index;
  }
  return index;
}

bool CompletionQueue::mark_entries() noexcept {
  const base::Held lock(lock_);
  bool has_message = false;
  for (std::uint32_t index = first_unplaced(); index != size_.load(std::memory_order_relaxed); ++index) {
    entry_at(index).order = Completion::Order::marked;
    has_message = has_message || is_message(entry_at(index));
  }
  return has_message;
}

void CompletionQueue::put_requests_first() noexcept {
  const std::uint32_t size = size_.load(std::memory_order_relaxed);
  std::uint32_t next = first_unplaced();
  std::vector<Completion> overtaken;
  try {
    overtaken.reserve(size - next);
  } catch (const std::bad_alloc&) {
    return;  // The verbs promise no such order.
  }
  for (std::uint32_t index = next; index != size; ++index) {
    const Completion entry = entry_at(index);
    if (is_message(entry) || (!overtaken.empty() && !is_successful_request(entry))) {
      overtaken.push_back(entry);
    } else {
      entry_at(next++) = entry;
    }
  }
  for (const Completion& entry : overtaken) {
    entry_at(next++) = entry;
  }
}

void CompletionQueue::place_entries() noexcept {
  const base::Held lock(lock_);
  bool has_message = false;
  for (std::uint32_t index = first_unplaced(); index != size_.load(std::memory_order_relaxed); ++index) {
    has_message = has_message || is_message(entry_at(index));
    if (has_message && is_successful_request(entry_at(index))) {
      apply_retirements(retired_.empty() ? 0 : SIZE_MAX);  // They go by position.
      put_requests_first();
      break;
    }
  }
  // Only a message that has come since the marking has yet to wait for its cause.
  for (std::uint32_t index = first_unplaced(); index != size_.load(std::memory_order_relaxed); ++index) {
    if (entry_at(index).order == Completion::Order::open && is_message(entry_at(index))) {
      break;
    }
    entry_at(index).order = Completion::Order::placed;
  }
}

std::uint32_t CompletionQueue::pop_placed(std::span<WorkCompletion> completions) noexcept {
  const base::Held lock(lock_);
  const std::uint32_t size = size_.load(std::memory_order_relaxed);
  std::uint32_t seen = 0;
  std::uint32_t count = 0;
  for (; seen != size && count != completions.size() && entry_at(seen).order == Completion::Order::placed;
       ++seen) {
    if (retired_.empty() || apply_retirement(entry_at(seen))) {
      entry_at(seen).hand_over(completions[count++]);
    }
  }
  drop_front(seen, size);
  return count;
}

}  // namespace verbena::software
