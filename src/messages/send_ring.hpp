#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "messages/wire.hpp"
#include "verbena/endpoints/endpoint.hpp"

namespace verbena::messages {

/// A channel's send queue, and the memory that its frames leave from. For one thread at a time.
///
/// Requests are numbered from 1, and a completion vouches for all up to its own. Posting needs has_room().
class SendRing {
 public:
  /// In the id of every request, to tell it from a receive.
  static constexpr std::uint64_t send_tag = std::uint64_t{1} << 63U;
  /// In the id of a read.
  static constexpr std::uint64_t read_tag = std::uint64_t{1} << 62U;

  SendRing(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body);

  [[nodiscard]] bool has_room() const noexcept { return posted_ - completed_ < depth_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  void complete(std::uint64_t id) noexcept { completed_ = id & ~(send_tag | read_tag); }

  /// Copies and posts a frame.
  Errc post_frame(const FrameHeader& header, std::span<const std::byte> body) noexcept {
    const auto length = static_cast<std::uint32_t>(FrameHeader::size + body.size());
    const bool inlined = length <= inline_bytes_;
    std::byte* const frame = inlined ? frames_ : frames_ + (1 + posted_ % depth_) * stride_;
    header.encode(frame);
    if (!body.empty()) {
      std::memcpy(frame + FrameHeader::size, body.data(), body.size());
    }
    const bool signaled = posted_ + 1 - signaled_ >= signal_interval_;
    element_.set_address(reinterpret_cast<std::uintptr_t>(frame));
    element_.set_length(length);
    request_.set_id(send_tag | (posted_ + 1));
    request_.set_flags((inlined ? SendFlags::inlined : SendFlags::none) |
                       (signaled ? SendFlags::signaled : SendFlags::none));
    return count(method_.execute(), signaled);
  }
  Errc post_read(const Slice& target, const RemoteBuffer& source) noexcept;
  /// Succeeds once request `number` has completed. Until then it sees to it that a completion will tell, and
  /// fails with Errc::queue_full.
  Errc confirm(std::uint64_t number) noexcept;

 private:
  Errc count(PostResult result, bool signaled) noexcept {
    if (result) [[likely]] {
      ++posted_;
      signaled_ = signaled ? posted_ : signaled_;
    }
    return result.code();
  }
  Errc post_signaled(const SendRequest& request, std::uint64_t tags) noexcept;

  QueuePair queue_pair_;
  std::uint32_t depth_;
  std::uint32_t signal_interval_;
  std::uint32_t inline_bytes_;
  std::uint64_t stride_;
  MemoryRegion memory_;  // One frame for all that go inline, and then one for each place in the queue.
  std::byte* frames_;
  PostSendMethod method_;
  StatefulWorkRequest request_;
  StatefulSge element_;
  std::uint64_t posted_ = 0;
  std::uint64_t signaled_ = 0;
  std::uint64_t completed_ = 0;
};

/// The distance between frames whose bodies have up to `max_body` bytes: whole cache lines.
constexpr std::uint64_t frame_stride(std::uint32_t max_body) noexcept {
  return (std::uint64_t{FrameHeader::size} + max_body + 63) / 64 * 64;
}

}  // namespace verbena::messages
