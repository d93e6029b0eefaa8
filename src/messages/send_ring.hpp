#pragma once

#include <cstdint>
#include <span>

#include "base/copy.hpp"
#include "messages/wire.hpp"
#include "verbena/endpoints/endpoint.hpp"

namespace verbena::messages {

/// A channel's send queue, and the memory that its frames leave from. For one thread at a time.
///
/// Requests are numbered upwards from 1, and a completion vouches for all up to its own. Posting needs
/// has_room(). A frame that does not go inline needs a place in memory, and places are scarcer than slots in
/// the queue. So it takes several numbers, and one count limits both: inline frames are then seldom signaled.
class SendRing {
 public:
  /// In the id of every request, to tell it from a receive.
  static constexpr std::uint64_t send_tag = std::uint64_t{1} << 63U;
  /// In the id of a read.
  static constexpr std::uint64_t read_tag = std::uint64_t{1} << 62U;
  /// In the id of one of the application's own requests.
  static constexpr std::uint64_t request_tag = std::uint64_t{1} << 60U;

  SendRing(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body);

  [[nodiscard]] bool has_room() const noexcept { return posted_ - completed_ < depth_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  /// Returns false if `id` is not that of one of these requests.
  [[nodiscard]] bool complete(std::uint64_t id) noexcept;

  /// Copies and posts a frame.
  [[gnu::always_inline]] Errc post_frame(const FrameHeader& header,
                                         std::span<const std::byte> body) noexcept {
    const auto length = static_cast<std::uint32_t>(FrameHeader::size + body.size());
    std::byte* const frame = length <= inline_bytes_ ? frames_ : use_own_frame();
    element_.set_length(length);
    header.encode(frame);
    base::copy_bytes(frame + FrameHeader::size, body.data(), body.size());
    const PostResult result = method_.execute();
    return count(result, has(request_.flags(), SendFlags::signaled));
  }
  Errc post_read(const Slice& target, const RemoteBuffer& source) noexcept;
  /// Afterwards id_of_last_request() is the id of its completion.
  Errc post_request(const SendRequest& request) noexcept {
    return post_signaled(request, send_tag | request_tag);
  }
  [[nodiscard]] std::uint64_t id_of_last_request() const noexcept { return send_tag | request_tag | posted_; }
  /// Has the next frame wait for the reads before it.
  void fence_next_frame() noexcept { request_.set_flags(request_.flags() | SendFlags::fenced); }
  /// Has the next frame wake a peer that waits only for solicited ones.
  void solicit_next_frame() noexcept { request_.set_flags(request_.flags() | SendFlags::solicited); }

  /// Capabilities::confirms_delivery. Without it only a read shows that what went before has arrived.
  void set_confirms_delivery(bool confirms) noexcept { confirms_delivery_ = confirms; }
  /// Whether the peer is known to have request `number`.
  [[nodiscard]] bool is_confirmed(std::uint64_t number) const noexcept { return confirmed_ >= number; }
  /// Succeeds once is_confirmed(). Until then it sees to it that a completion will come, and fails with
  /// Errc::queue_full.
  Errc confirm(std::uint64_t number) noexcept;

 private:
  Errc count(PostResult result, bool signaled) noexcept {
    if (result) [[likely]] {
      ++posted_;
      signaled_ = signaled ? posted_ : signaled_;
    }
    prepare_next_frame();
    return result.code();
  }
  /// Does ahead of time all that does not depend on the frame, on the guess that it will go inline.
  void prepare_next_frame() noexcept {
    const bool signaled = posted_ + 1 - signaled_ >= signal_interval_;
    element_.set_address(reinterpret_cast<std::uintptr_t>(frames_));
    request_.set_id(send_tag | (posted_ + 1));
    request_.set_flags(SendFlags::inlined | (signaled ? SendFlags::signaled : SendFlags::none));
  }
  /// Has the next frame leave from its own place, which stays untouched until it completes.
  std::byte* use_own_frame() noexcept {
    place_ = place_ == places_ ? 1 : place_ + 1;
    std::byte* const frame = frames_ + place_ * stride_;
    posted_ += numbers_per_place_ - 1;
    request_.set_id(send_tag | (posted_ + 1));
    element_.set_address(reinterpret_cast<std::uintptr_t>(frame));
    request_.set_flags(request_.flags() & (SendFlags::signaled | SendFlags::solicited | SendFlags::fenced));
    return frame;
  }
  Errc post_signaled(const SendRequest& request, std::uint64_t tags) noexcept;

  QueuePair queue_pair_;
  std::uint32_t places_;
  std::uint32_t numbers_per_place_;
  std::uint32_t depth_;  // With this many numbers outstanding, there may be no place left.
  std::uint32_t signal_interval_;
  std::uint32_t inline_bytes_;
  std::uint64_t stride_;
  MemoryRegion memory_;  // One frame for all that go inline, and then the places.
  std::byte* frames_;
  PostSendMethod method_;
  StatefulWorkRequest request_;
  StatefulSge element_;
  std::uint32_t place_ = 0;  // The latest that was used.
  std::uint64_t posted_ = 0;
  std::uint64_t signaled_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t probe_ = 0;  // The latest empty read.
  bool confirms_delivery_ = false;
};

/// The distance between frames whose bodies have up to `max_body` bytes: whole cache lines.
constexpr std::uint64_t frame_stride(std::uint32_t max_body) noexcept {
  return (std::uint64_t{FrameHeader::size} + max_body + 63) / 64 * 64;
}

}  // namespace verbena::messages
