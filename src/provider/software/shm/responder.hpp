#pragma once

#include "provider/software/shm/gathering.hpp"
#include "provider/software/shm/requester.hpp"
#include "provider/software/shm/wire.hpp"

namespace verbena::software::shm {

/// Carries out the peer's requests, in order. One that finds no receive, or no room for its response, stays
/// at the head of the ring, and those behind it wait.
class Responder {
 public:
  Responder(Wire& wire, Requester& requester) noexcept;

  /// Delivers up to `most` whole messages from the head of the ring straight into `array`. There is a frame.
  /// Returns false if that is one for serve().
  bool deliver_at_once(PollArray& array, std::uint32_t most) noexcept;
  /// How many frames have come, as far as `array` has room for. There is one.
  [[nodiscard]] std::uint32_t frames_for(const PollArray& array) const noexcept {
    std::uint32_t frames = 1;
    while (frames < array.capacity - array.count && requests_.has_frame_after(frames)) {
      ++frames;
    }
    return frames;
  }
  /// This end has spoken between the latest two deliveries, so they are part of a dialogue.
  void end_stream() noexcept {
    stream_start_ = requests_.consumed();
    gathering_.stop();
  }
  [[nodiscard]] Gathering& gathering() noexcept { return gathering_; }
  /// Takes a turn at the peer's requests. It has_work().
  [[gnu::noinline]] void serve();
  void note_empty_poll() noexcept { requests_.expect_bulk(); }

  [[nodiscard]] std::uint32_t consumed() const noexcept { return requests_.consumed(); }
  [[nodiscard]] bool can_take_message() const noexcept {
    return hold_ == Hold::none && (engine_.claims_one_by_one() || engine_.claim_receive() != nullptr);
  }
  [[nodiscard]] bool has_work() const noexcept {
    return hold_ == Hold::none ? requests_.has_frame() : may_go_on();
  }
  [[nodiscard]] bool has_frame() const noexcept { return requests_.has_frame(); }
  [[nodiscard]] bool is_waiting_for_room() const noexcept { return hold_ == Hold::response_room; }

  void on_receives_posted() noexcept {
    wire_.mine.receives_posted.store(engine_.receives_posted(), std::memory_order_relaxed);
    if (hold_ == Hold::receive) [[unlikely]] {
      hold_ = Hold::none;
      wire_.set_work_in_hand(Wire::resumed_send, true);  // The peer has reported this stall already.
    }
  }
  /// Gives up on a send whose time to find a receive is over.
  void check_retry_deadline();
  /// Tells the peer of all that has been carried out. Every turn ends with it, so that a message which the
  /// application has seen is known to have been delivered, however this process ends.
  void write_receipt() noexcept;
  void trim() noexcept { responses_.trim(); }

 private:
  enum class Hold : std::uint8_t { none, receive, response_room, turnstile, refused };

  [[nodiscard]] bool is_in_stream() const noexcept {
    return requests_.consumed() - stream_start_ >= tuning::shortest_stream;
  }

  [[nodiscard]] bool front_is_void() const noexcept {
    return (load_once(requests_.front().flags) & Frame::is_void) != 0;
  }
  [[nodiscard]] bool may_go_on() const noexcept {
    return (hold_ == Hold::response_room && (responses_.may_have_room() || front_is_void())) ||
           (hold_ == Hold::turnstile && !wire_.mine.turnstile.is_held());
  }

  // Those that return a bool say whether the frame is finished with.
  bool serve_frame();
  template <detail::SendOpcode opcode>
  bool deliver_at_once(PollArray& array, std::uint32_t most) noexcept;
  template <detail::SendOpcode opcode, Payload payload, Run extent>
  bool deliver_at_once(PollArray& array, std::uint32_t most) noexcept;
  bool carry_out(const Frame& frame);
  bool pass_over(const Frame& frame);
  bool place_send(const Frame& frame);
  bool pull_send(const Frame& frame, const Receive& receive);
  bool place_write(const Frame& frame);
  bool write_in_turn(std::byte* to, std::span<const std::byte> bytes) noexcept;
  bool publish_in_turn(const Frame& frame, Frame& response) noexcept;
  bool stand_firm(const Frame& frame) noexcept;
  bool wait_for_room() noexcept;
  void announce_response(const Frame& frame) noexcept;
  bool answer_read(const Frame& frame);
  bool answer_atomic(const Frame& frame);
  bool finish_piece(const Frame& frame, std::size_t size, Opcode opcode);
  void finish_message(const Frame& frame, Opcode opcode) noexcept;
  void check_piece(const Frame& frame, std::size_t size) const;
  const Receive* receive_for(const Frame& frame);
  const Registration* target_of(const Frame& frame);
  bool drop(const Frame& frame, std::string_view why);
  bool refuse_access(const Frame& frame);
  bool refuse(Position position, CompletionStatus status) noexcept;
  bool refuse_for_receive(const Frame& frame, CompletionStatus status, std::string_view why = {}) noexcept;
  bool refuse_and_fail(const Frame& frame, CompletionStatus status, std::string_view why);

  Wire& wire_;
  Engine& engine_;
  Requester& requester_;
  Consumer<request_frames> requests_;
  Producer<response_frames> responses_;

  Hold hold_ = Hold::none;
  bool has_completed_signaled_ = false;  // Since the latest receipt.
  bool is_dropping_ = false;             // The rest of the request at the head of the ring.
  std::uint32_t offset_ = 0;             // Into the request at the head of the ring.
  std::optional<base::Permit> turn_;     // At the turnstile.
  Position carried_out_ = 0;
  Position signaled_end_ = 0;
  std::uint32_t stream_start_ = 0;
  Gathering gathering_;
  std::uint64_t bytes_this_turn_ = 0;
  std::optional<Position> unreceived_;  // The latest request that found no receive.
  Deadline retry_deadline_ = Deadline::max();
};

}  // namespace verbena::software::shm
