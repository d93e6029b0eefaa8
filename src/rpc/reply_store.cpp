#include "rpc/reply_store.hpp"

#include <algorithm>

namespace verbena::detail {

RpcReplyStore::Block RpcReplyStore::copy_to_block(std::span<const std::byte> bytes) {
  constexpr std::size_t most_blocks = 64;
  auto place = std::ranges::find(blocks_, 1, &Block::use_count);
  if (place != blocks_.end()) {
    // Reading the count orders nothing. Dropping a copy does, so the last reader's loads come before our
    // stores.
    Block(*place).reset();
  } else if (blocks_.size() < most_blocks) {
    place = blocks_.insert(place, std::make_shared<std::vector<std::byte>>());
  } else {  // The application is keeping its results, so one of them may keep its block.
    place = blocks_.begin() + static_cast<std::ptrdiff_t>(evictions_++ % most_blocks);
    *place = std::make_shared<std::vector<std::byte>>();
  }
  needed_ = std::max(needed_, static_cast<std::size_t>(place - blocks_.begin()) + 1);
  (*place)->assign(bytes.begin(), bytes.end());
  return *place;
}

void RpcReplyStore::trim() noexcept { blocks_.resize(std::exchange(needed_, 0)); }

}  // namespace verbena::detail
