// The responder's shortcut, for a thread that polls. It does what carry_out() would have done for a message
// that is whole in one frame, and leaves to that whatever is unusual or wrong.

#include "provider/software/queue_pair/receive_run.hpp"
#include "provider/software/shm/responder.hpp"

namespace verbena::software::shm {

using detail::SendOpcode;

namespace {

/// Finds the `target` of the `length` bytes of `frame`, unless that is for the general path to say.
template <SendOpcode opcode, Payload payload>
[[gnu::always_inline]] inline bool find_target(ReceiveRun& run, const Frame& frame, std::uint32_t length,
                                               std::byte*& target) noexcept {
  if constexpr (traits(opcode).is_send()) {
    return run.takes_send(length, target);
  } else {
    base::release_fence();  // As in place_write().
    return run.opens({.address = load_once(frame.address), .length = length, .key = load_once(frame.key)},
                     Access::remote_write, target) &&
           !(payload == Payload::bulk && (load_once(frame.flags) & Frame::wants_invitation) != 0 &&
             run.latest_registration().allocation != nullptr);
  }
}

}  // namespace

/// Takes the frames of one kind that lie side by side. Returns whether there was any.
template <SendOpcode opcode, Payload payload, Run extent>
[[gnu::noinline]] bool Responder::deliver_at_once(PollArray& array, std::uint32_t most) noexcept {
  ReceiveRun run(engine_, array, extent == Run::one ? 1 : std::min(most, requests_.frames_in_a_row()));
  const Frame* frame = &requests_.front();
  const std::uint32_t first = requests_.consumed();
  const Frame* latest_signaled = nullptr;
  bool has_caught_up = false;
  if (!run.has_room()) [[unlikely]] {
    return false;
  }
  do {
    after_acquire(frame);
    // These are not used again, so they need no load_once(), and become one comparison.
    if (frame->opcode != static_cast<std::uint8_t>(opcode) || frame->payload != payload) [[unlikely]] {
      break;
    }
    const std::uint32_t length = load_once(frame->length);
    const std::uint8_t flags = load_once(frame->flags);
    std::byte* target = nullptr;
    if ((flags & (Frame::solicited | Frame::invalidates)) != 0 ||  // It has more to do than complete.
        !find_target<opcode, payload>(run, *frame, length, target) ||
        !requests_.unload_whole<payload, traits(opcode).is_write()>(*frame, {target, length})) [[unlikely]] {
      break;
    }
    run.report({.length = length,
                .opcode = traits(opcode).is_send() ? Opcode::receive : Opcode::receive_write_immediate,
                .has_immediate = detail::has_immediate(opcode),
                .immediate = detail::has_immediate(opcode) ? load_once(frame->immediate) : 0});
    latest_signaled = (flags & Frame::signaled) != 0 ? frame : latest_signaled;
    ++frame;
    if (extent == Run::one || !run.has_room() ||
        (payload == Payload::bulk && requests_.owes_bulk_receipt())) {
      break;
    }
    has_caught_up = !is_ready(*frame, first + run.count());
  } while (!has_caught_up);
  if (run.count() == 0) [[unlikely]] {
    return false;
  }
  run.finish();
  requests_.advance(run.count());
  carried_out_ = load_once(frame[-1].position) + 1;
  if (latest_signaled != nullptr) {
    has_completed_signaled_ = true;
    signaled_end_ = load_once(latest_signaled->position) + 1;
  }
  write_receipt();
  // After a lone frame the next may be far off, and after a completion the producer may start afresh.
  if (has_caught_up && run.count() > 1 && latest_signaled == nullptr && is_in_stream()) {
    gathering_.start();
  }
  return true;
}

template <SendOpcode opcode>
[[gnu::always_inline]] inline bool Responder::deliver_at_once(PollArray& array, std::uint32_t most) noexcept {
  if (const Payload payload = load_once(requests_.front().payload); payload != Payload::embedded) {
    return payload == Payload::bulk && deliver_at_once<opcode, Payload::bulk, Run::many>(array, most);
  }
  return requests_.has_frame_after(1) ? deliver_at_once<opcode, Payload::embedded, Run::many>(array, most)
                                      : deliver_at_once<opcode, Payload::embedded, Run::one>(array, most);
}

bool Responder::deliver_at_once(PollArray& array, std::uint32_t most) noexcept {
  if (hold_ != Hold::none || offset_ != 0) [[unlikely]] {
    return false;
  }
  const SendOpcode opcode{load_once(requests_.front().opcode)};
  if (opcode == SendOpcode::send) [[likely]] {
    return deliver_at_once<SendOpcode::send>(array, most);
  }
  if (opcode == SendOpcode::send_with_immediate) {
    return deliver_at_once<SendOpcode::send_with_immediate>(array, most);
  }
  // A run claims a shared receive, so none may start for a request that uses no receive.
  return opcode == SendOpcode::write_with_immediate &&
         deliver_at_once<SendOpcode::write_with_immediate>(array, most);
}

}  // namespace verbena::software::shm
