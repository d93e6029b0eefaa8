#pragma once

#include <cstdint>
#include <span>

#include "messages/send_ring.hpp"

namespace verbena::messages {

/// A channel's receives, each of which has its slot's number as its id. For one thread at a time.
class ReceiveRing {
 public:
  /// Posts all of them. Throws if the endpoint's receive queue cannot take that many.
  ReceiveRing(const Endpoint& endpoint, std::uint32_t slots, std::uint32_t max_body);

  [[nodiscard]] std::byte* frame(std::uint32_t slot) const noexcept { return frames_ + slot * stride_; }

  /// Lists a slot for the next repost().
  void recycle(std::uint32_t slot) noexcept {
    const StatefulReceiveRequest request = method_.work_request(recycled_++);
    request.set_id(slot);
    request.sge(0).set_address(reinterpret_cast<std::uintptr_t>(frame(slot)));
  }
  /// Posts the listed slots, as one chain.
  Errc repost() noexcept { return method_.execute(0, std::exchange(recycled_, 0)).code(); }

 private:
  std::uint64_t stride_;
  MemoryRegion memory_;
  std::byte* frames_ = nullptr;
  PostReceiveMethod method_;
  std::uint32_t recycled_ = 0;
};

}  // namespace verbena::messages
