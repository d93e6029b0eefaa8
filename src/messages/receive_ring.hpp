#pragma once

#include <cstdint>
#include <vector>

#include "messages/send_ring.hpp"

namespace verbena::messages {

/// A channel's receives, and the memory that its frames arrive in. For one thread at a time.
class ReceiveRing {
 public:
  /// Posts all of them. Throws if the endpoint's receive queue cannot take that many.
  ReceiveRing(const Endpoint& endpoint, std::uint32_t slots, std::uint32_t max_body);

  /// Whether `id` is that of one of these receives.
  [[nodiscard]] bool owns(std::uint64_t id) const noexcept { return id - first_id < slots_; }
  [[nodiscard]] static std::uint32_t slot_of(std::uint64_t id) noexcept {
    return static_cast<std::uint32_t>(id);
  }
  [[nodiscard]] std::byte* frame(std::uint32_t slot) const noexcept { return frames_ + slot * stride_; }

  /// Lists a slot for the next repost().
  void recycle(std::uint32_t slot) noexcept { recycled_[recycled_count_++] = slot; }
  /// Posts the listed slots, as one chain.
  Errc repost() noexcept;

 private:
  /// Far from the ids that an application would choose, should it post a request behind the channel's back.
  static constexpr std::uint64_t first_id = std::uint64_t{1} << 61U;

  std::uint64_t slots_;
  std::uint64_t stride_;
  MemoryRegion memory_;
  std::byte* frames_ = nullptr;
  PostReceiveMethod method_;
  std::vector<std::uint32_t> recycled_;
  std::uint32_t recycled_count_ = 0;
};

}  // namespace verbena::messages
