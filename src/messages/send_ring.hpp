#pragma once

#include <algorithm>
#include <cstdint>

#include "messages/wire.hpp"
#include "verbena/endpoints/endpoint.hpp"

namespace verbena::messages {

/// A channel's send queue, and the memory that its frames leave from. For one thread at a time.
///
/// Requests are numbered upwards from 1, and a completion vouches for all up to its own. Posting needs
/// can_post().
///
/// A frame that does not go inline needs a place in memory, and there are fewer places than slots in the
/// queue. Such a frame therefore uses up several numbers, so that one count limits both, and inline frames
/// need to be signaled only seldom.
class SendRing {
 public:
  /// In the id of every request, to tell it from a receive.
  static constexpr std::uint64_t send_tag = std::uint64_t{1} << 63U;
  /// In the id of a read that fetches a large message.
  static constexpr std::uint64_t fetch_tag = std::uint64_t{1} << 62U;
  /// In the id of one of the application's own requests.
  static constexpr std::uint64_t request_tag = std::uint64_t{1} << 60U;

  SendRing(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body);

  [[nodiscard]] bool can_post() const noexcept { return has_room() && !is_stopped(); }
  /// Whether the connection or the channel has failed, so that nothing new is posted.
  [[nodiscard]] bool is_stopped() const noexcept { return state_ != State::ready; }
  void stop() noexcept { state_ = std::max(state_, State::stopped); }
  [[nodiscard]] const QueuePair& queue_pair() const noexcept { return queue_pair_; }
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  /// Returns false if `id` is not that of one of these requests.
  [[nodiscard]] bool complete(std::uint64_t id) noexcept;
  /// Takes a failed completion, of a receive too. The first request to fail is the first that the peer may
  /// lack, so it vouches for all before it, as one that succeeds does.
  void fail(std::uint64_t id) noexcept;
  /// Whether a completion could still confirm more.
  [[nodiscard]] bool can_learn_more() const noexcept {
    return state_ == State::ready || (state_ == State::stopped && confirms_delivery_);
  }

  /// Where to write the next frame, of `length` bytes. post_frame() must follow.
  [[gnu::always_inline]] std::byte* begin_frame(std::uint32_t length) noexcept {
    element_.set_length(length);
    return length <= inline_bytes_ ? frames_ : use_own_frame(length);
  }
  [[gnu::always_inline]] Errc post_frame() noexcept {
    const PostResult result = method_.execute();
    return count(result, has(request_.flags(), SendFlags::signaled));
  }
  /// Whether there is room for begin_write().
  [[nodiscard]] bool can_post_two() const noexcept {
    return posted_ + 1 - completed_ < depth_ && !is_stopped();
  }
  /// Comes before begin_frame(), for a frame that is to follow a write. post_write_and_frame() must follow.
  void begin_write() noexcept;
  /// Posts both as one chain. If it `is_request`, id_of_last_request() is afterwards the id of its
  /// completion.
  Errc post_write_and_frame(const Slice& source, const RemoteBuffer& target, bool is_request) noexcept;
  Errc post_fetch(const Slice& target, const RemoteBuffer& source) noexcept;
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
  /// Each place has a second, short form. Those lie close together, so that a channel with short messages
  /// does not touch a page for each place.
  static constexpr std::uint64_t short_stride = 256;

  enum class State : std::uint8_t {
    ready,
    stopped,  // Only confirm() still posts.
    failed,   // One of these requests has failed, and so will all behind it.
  };

  [[nodiscard]] bool has_room() const noexcept { return posted_ - completed_ < depth_; }
  /// 0 unless `id` is that of one of these requests.
  [[nodiscard]] std::uint64_t number_of(std::uint64_t id) const noexcept;
  [[gnu::always_inline]] Errc count(PostResult result, bool signaled) noexcept {
    if (result) [[likely]] {
      ++posted_;
      signaled_ = signaled ? posted_ : signaled_;
    }
    prepare_next_frame();
    return result.code();
  }
  /// Does ahead of time all that does not depend on the frame, on the guess that it will go inline.
  [[gnu::always_inline]] void prepare_next_frame() noexcept {
    const bool signaled = posted_ + 1 - signaled_ >= signal_interval_;
    element_.set_address(reinterpret_cast<std::uintptr_t>(frames_));
    request_.set_id(send_tag | (posted_ + 1));
    request_.set_flags(SendFlags::inlined | (signaled ? SendFlags::signaled : SendFlags::none));
  }
  /// Has the next frame leave from its own place, which stays untouched until it completes.
  std::byte* use_own_frame(std::uint32_t length) noexcept {
    place_ = place_ == places_ ? 1 : place_ + 1;
    std::byte* const frame =
        length <= short_stride ? short_frames_ + (place_ - 1) * short_stride : frames_ + place_ * stride_;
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
  MemoryRegion memory_;  // One frame for all that go inline, then the places, then their short forms.
  std::byte* frames_;
  std::byte* short_frames_;
  PostSendMethod method_;
  StatefulWorkRequest request_;
  StatefulSge element_;
  std::uint32_t place_ = 0;  // The latest that was used.
  std::uint64_t posted_ = 0;
  std::uint64_t signaled_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t write_ = 0;  // That of begin_write().
  std::uint64_t probe_ = 0;  // The latest empty read.
  State state_ = State::ready;
  bool confirms_delivery_ = false;
};

/// The distance between frames whose bodies have up to `max_body` bytes: whole cache lines.
constexpr std::uint64_t frame_stride(std::uint32_t max_body) noexcept {
  return (std::uint64_t{FrameHeader::size} + max_body + 63) / 64 * 64;
}

}  // namespace verbena::messages
