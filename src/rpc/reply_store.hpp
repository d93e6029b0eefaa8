#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/copy.hpp"
#include "verbena/rpc/result.hpp"

namespace verbena::detail {

/// Fills in a client's results. A reply that does not fit in its result gets a block of the store's, which is
/// used again once that result and its copies have gone. For one thread at a time.
class RpcReplyStore {
 public:
  static void set_outcome(RpcResult& result, std::uint32_t method, RpcStatus status,
                          bool may_have_run) noexcept {
    result.method_ = method;
    result.status_ = status;
    result.may_have_run_ = may_have_run;
  }
  static void set_buffer(RpcResult& result, Buffer buffer) noexcept { result.buffer_ = std::move(buffer); }
  /// `result` must have no block yet.
  void set_bytes(RpcResult& result, std::span<const std::byte> bytes) {
    if (bytes.size() > result.small_.size()) {
      result.large_ = copy_to_block(bytes);
    } else {
      base::copy_bytes(result.small_.data(), bytes.data(), bytes.size());
      result.small_size_ = static_cast<std::uint16_t>(bytes.size());
    }
  }

  [[nodiscard]] bool holds_memory() const noexcept { return !blocks_.empty(); }
  /// Lets go of the blocks that have not been needed since the last trim().
  void trim() noexcept;

 private:
  using Block = std::shared_ptr<std::vector<std::byte>>;

  Block copy_to_block(std::span<const std::byte> bytes);

  std::vector<Block> blocks_;
  std::size_t needed_ = 0;  // How many of them, from the first on.
  std::size_t evictions_ = 0;
};

}  // namespace verbena::detail
