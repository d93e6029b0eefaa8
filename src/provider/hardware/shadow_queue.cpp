#include "provider/hardware/shadow_queue.hpp"

#include <algorithm>

#include "verbena/verbs/work_request.hpp"

namespace verbena::hardware {
namespace {

std::uint32_t bytes_of(const ShadowQueue::Entry& entry) noexcept {
  return entry.element_count > 0 ? entry.length : 0;
}

}  // namespace

std::uint32_t ShadowQueue::size() const noexcept {
  const std::ptrdiff_t distance = tail() - head_.load(std::memory_order_acquire);
  return static_cast<std::uint32_t>(distance < 0 ? distance + std::ssize(ring_) : distance);
}

std::uint64_t ShadowQueue::total() const noexcept {
  return (laps_ * ring_.size()) +
         static_cast<std::uint64_t>(tail_.load(std::memory_order_relaxed) - ring_.data());
}

std::uint64_t ShadowQueue::total_bytes() const noexcept {
  std::uint64_t bytes = retired_bytes_;
  const Entry* const end = tail();
  for (Entry* entry = head_.load(std::memory_order_relaxed); entry != end; entry = wrapped(entry + 1)) {
    bytes += bytes_of(*entry);
  }
  return bytes;
}

void ShadowQueue::push(const Entry& entry) noexcept {
  Entry* const place = tail();
  if (place != tail_.load(std::memory_order_relaxed)) {
    ++laps_;
    allowed_end_ = ring_.data();
  }
  *place = entry;
  tail_.store(place + 1, std::memory_order_release);
}

void ShadowQueue::unpush(std::uint32_t count) noexcept {
  const std::uint64_t remaining = total() - count;
  laps_ = remaining / ring_.size();
  allowed_end_ = ring_.data();
  tail_.store(&ring_[remaining % ring_.size()], std::memory_order_release);
}

void ShadowQueue::allow(std::uint32_t count) noexcept {
  Entry* const place = tail_.load(std::memory_order_relaxed);
  allowed_end_ = place + std::min<std::ptrdiff_t>(count, ring_.data() + ring_.size() - place);
}

std::optional<ShadowQueue::Entry> ShadowQueue::oldest() const noexcept {
  const Entry* const head = head_.load(std::memory_order_relaxed);
  return head != tail() ? std::optional(*head) : std::nullopt;
}

void ShadowQueue::drop_oldest() noexcept {
  head_.store(wrapped(head_.load(std::memory_order_relaxed) + 1), std::memory_order_release);
}

bool ShadowQueue::is_awaited(const Entry& entry) const noexcept {
  return (entry.flags & reported) == 0 && (signal_all_ || has(SendFlags{entry.flags}, SendFlags::signaled));
}

std::optional<ShadowQueue::Entry> ShadowQueue::retire(std::uint64_t id, bool failed) noexcept {
  const auto matches = [&](const Entry& entry) {
    return entry.id == id && (failed ? (entry.flags & reported) == 0 : is_awaited(entry));
  };

  Entry* const head = head_.load(std::memory_order_relaxed);
  const Entry* const end = tail();
  Entry* found = head;
  while (found != end && !matches(*found)) {
    found = wrapped(found + 1);
  }
  if (found == end) {
    return std::nullopt;
  }
  const Entry retired = *found;
  found->flags |= reported;

  // siw completes a send ahead of an earlier read, so the head stops at what is still awaited.
  Entry* new_head = head;
  std::uint64_t bytes = retired_bytes_;
  for (Entry* entry = head; entry != end && !is_awaited(*entry); entry = wrapped(entry + 1)) {
    bytes += bytes_of(*entry);
    if ((entry->flags & reported) != 0) {
      new_head = wrapped(entry + 1);
      retired_bytes_ = bytes;
    }
  }
  head_.store(new_head, std::memory_order_release);
  return retired;
}

}  // namespace verbena::hardware
