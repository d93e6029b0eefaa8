#include "messages/overflow.hpp"

#include <new>

#include "messages/region_pool.hpp"

namespace verbena::messages {
namespace {

/// What a message costs beside its bytes, so that empty ones are bounded too.
constexpr std::uint64_t bookkeeping = 96;

}  // namespace

bool Overflow::add(std::span<const std::byte> message) noexcept try {
  const std::uint64_t cost = message.size() + bookkeeping;
  if (bytes_ + cost > large_bytes_under_way ||
      !messages_.try_emplace(added_ | tag, message.begin(), message.end()).second) {
    return false;
  }
  bytes_ += cost;
  ++added_;
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Overflow::release(std::uint32_t number) noexcept {
  const auto message = messages_.find(number);
  bytes_ -= message->second.size() + bookkeeping;
  messages_.erase(message);
  if (messages_.empty()) {
    messages_ = decltype(messages_)();  // Frees the buckets.
  }
}

}  // namespace verbena::messages
