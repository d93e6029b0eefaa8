// The requester carries out the reads and writes that its peer has left waiting in the ring. See Turnstile.

#include "base/scope_exit.hpp"
#include "provider/software/shm/requester.hpp"

namespace verbena::software::shm {

using detail::SendOpcode;

bool Requester::is_outstanding(const Frame& frame) const noexcept {
  return is_within(frame.position, engine_.done(), engine_.sent()) && frame.position != engine_.posted() &&
         engine_.request(frame.position).opcode() == SendOpcode{frame.opcode};
}

void Requester::count_taken_back(std::uint32_t length) noexcept {
  wire_.count_served_for_peer();
  wire_.count_packets_for_peer(length);
}

/// For a piece of a write that is in place, by the hand of either end.
void Requester::complete_if_last(const Frame& frame, bool is_own_work) {
  const std::size_t size = requests_.bytes_of(frame).size();
  if (frame.offset_of(size) + size == frame.length && frame.position != engine_.sent()) {
    if (is_own_work) {
      count_taken_back(frame.length);
    }
    complete_through(frame.position + 1);
  }
}

bool Requester::carry_out_for_peer(const Frame& frame) {
  const SendOpcode opcode{frame.opcode};
  if (!is_plain_transfer(opcode) || wire_.cross_memory.find(traits(opcode).remote_access, frame.key,
                                                            frame.address, frame.length) == nullptr) {
    return false;
  }
  if (opcode == SendOpcode::write) {
    const std::span<const std::byte> bytes = requests_.bytes_of(frame);
    const iovec piece{.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
    if (!wire_.cross_memory.copy(Access::remote_write, frame.key,
                                 frame.address + frame.offset_of(bytes.size()), {&piece, 1}, bytes.size())) {
      return false;
    }
    complete_if_last(frame, true);
    return true;
  }
  const Request& request = engine_.request(frame.position);
  for (std::uint32_t offset = 0, size = 0; offset != request.length; offset += size) {
    size = next_piece(request.length - offset, tuning::largest_direct_piece);
    if (!copy_by_kernel(request, offset, size)) {
      return false;
    }
  }
  response_offset_ = 0;
  responses_due_ = frame.position + 1 != response_end_;
  count_taken_back(request.length);
  complete_through(frame.position + 1);
  return true;
}

/// Goes through the frames that have no receipt, up to one that only the peer can carry out.
Requester::TakenBack Requester::take_back_frames(Turnstile::Progress peer) {
  TakenBack outcome{.end = peer.receipted};
  for (std::uint32_t& next = outcome.end;
       requests_.produced() - next - 1 < request_frames && engine_.is_ready(); ++next) {
    const Frame frame = requests_.at(next);
    if ((frame.flags & Frame::is_void) != 0 || !is_outstanding(frame)) {
      continue;
    }
    if (next - peer.receipted < peer.served - peer.receipted) {
      if (SendOpcode{frame.opcode} == SendOpcode::write) {
        complete_if_last(frame, false);
      }
    } else if (carry_out_for_peer(frame)) {
      requests_.at(next).flags |= Frame::is_void;
      outcome.has_voided = true;
    } else {
      break;
    }
  }
  return outcome;
}

/// Returns whether anything moved. A peer that is in its turn is most likely running, so only a caller that
/// `has_waited` looks whether it is stopped there.
bool Requester::take_back(bool has_waited) {
  Turnstile& turnstile = wire_.theirs.turnstile;
  if (!wire_.cross_memory.may_work() || !engine_.takes_any_length() || !wire_.peer_memory.peer_is_running()) {
    return false;
  }
  const auto try_later = [this] {
    is_take_back_due_ = true;
    wire_.host.wake_by(Clock::now() + tuning::pause_before_taking_back_again);
    return false;
  };
  if (!has_waited && turnstile.is_in_turn()) {
    return try_later();
  }
  turnstile.hold();
  const base::ScopeExit let_go([&] {
    turnstile.let_go();
    wire_.doorbell.ring(Doorbell::frames);
  });
  const std::optional<Turnstile::Progress> peer =
      turnstile.progress(wire_.theirs.request_receipt.frames, wire_.line.peer_process());
  if (!peer) {
    return try_later();
  }
  is_take_back_due_ = false;
  collect();
  const auto [end, has_voided] = take_back_frames(*peer);
  if (!has_voided && peer->served == peer->receipted) {
    // The peer may yet take a message that is in the way, and be stopped behind it before it has said so.
    const bool is_behind_message = one_sided_due_ && end != requests_.produced() &&
                                   traits(SendOpcode{requests_.at(end).opcode}).uses_receive;
    return is_behind_message && try_later();
  }
  stall_at_ = {};
  chooser_.note_taken_back(end);
  // What has found the ring full need not wait for the peer to pass over all this.
  if (end == requests_.produced() && route_ == Route::ring && is_held_up() &&
      is_plain_transfer(engine_.request(engine_.sent()).opcode())) {
    route_ = offset_ == 0 ? Route::undecided : Route::kernel;
  }
  transmit();
  return true;
}

}  // namespace verbena::software::shm
