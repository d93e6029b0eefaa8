#pragma once

#include "provider/software/datagram/ring.hpp"
#include "provider/software/datagram/router.hpp"

namespace verbena::software {

/// Takes one queue pair's datagrams to one other: through a ring on this host, and else in the session
/// itself. It needs the sender's lock.
///
/// A receiver that empties its ring paces the sender. One that is stuck holds it up once, for a moment. The
/// sender then goes on in further rings, and when those are full too, its datagrams are dropped.
class Outlet {
 public:
  enum class Result : std::uint8_t {
    gone,     ///< On its way, or dropped.
    no_room,  ///< Try again soon.
    no_session,
    bad_memory,
  };

  explicit Outlet(DatagramRouter::Receiver receiver) noexcept
      : envelope_(receiver.envelope),
        session_(std::move(receiver.session)),
        is_local_(session_->is_local()) {}

  [[nodiscard]] std::uint32_t destination() const noexcept { return envelope_.destination; }
  /// Whether it is worth keeping while it is not in use.
  [[nodiscard]] bool has_ring() const noexcept { return ring_ && !ring_->line->has_hung_up(); }

  Result put(const Engine& engine, const Request& request, std::uint32_t key);
  /// put() for a send without immediate data, if it needs nothing but a frame. Returns whether it has gone.
  [[gnu::always_inline]] bool put_at_once(std::span<const std::byte> bytes, SendFlags flags,
                                          std::uint32_t key) noexcept {
    shm::Frame* const frame = is_claimed_ && has_ring() ? ring_->frames.claim() : nullptr;
    if (frame == nullptr) [[unlikely]] {
      return false;
    }
    if (ring_->frames.load_whole<shm::Payload::embedded>(*frame, bytes)) {
      frame->payload = shm::Payload::embedded;
    } else if (!ring_->frames.load_whole<shm::Payload::bulk>(*frame, bytes)) {
      return false;
    }
    publish(*frame, detail::SendOpcode::send, flags, key);
    return true;
  }
  void trim() noexcept;

 private:
  using Ring = DatagramRing<shm::Producer<shm::request_frames>>;

  Result put_in_session(const Engine& engine, const Request& request, std::uint32_t key);
  [[gnu::always_inline]] void publish(shm::Frame& frame, detail::SendOpcode opcode, SendFlags flags,
                                      std::uint32_t key) noexcept {
    constexpr std::uint32_t prefetch_distance = 4;
    frame.opcode = static_cast<std::uint8_t>(opcode);
    frame.flags = shm::Frame::flags_from(flags);
    frame.key = key;
    frame.address = is_claimed_ ? 0 : datagram_time();
    ring_->frames.publish(frame);
    base::prefetch_for_writing(&ring_->frames.at(ring_->frames.produced() + prefetch_distance));
    ring_->doorbell.ring(Waker::Kind::message, ring_->frames.produced());
  }
  Result open_ring();
  Result wait_for_room();

  Envelope envelope_;
  Session::Use session_;
  bool is_local_;
  std::unique_ptr<Ring> ring_;
  bool is_claimed_ = false;            // The receiver has been seen to have taken the ring.
  std::uint32_t rings_left_full_ = 0;  // Since the receiver was last seen to move.
  std::uint32_t full_at_ = 0;          // How many frames had been produced when the ring was last found full,
  Deadline full_since_;                // which was first then.
  Deadline dropping_until_;
};

}  // namespace verbena::software
