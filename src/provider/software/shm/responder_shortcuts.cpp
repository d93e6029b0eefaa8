// The responder's shortcut, for a thread that polls. It does what carry_out() would have done for a message
// that is whole in one frame, and leaves to that whatever is unusual or wrong.

#include "provider/software/queue_pair/receive_run.hpp"
#include "provider/software/shm/responder.hpp"

namespace verbena::software::shm {

using detail::SendOpcode;

namespace {

/// Finds the `target` of the `length` bytes of `frame`, unless that is for the general path to say.
template <SendOpcode opcode, Carriage carriage>
[[gnu::always_inline]] inline bool find_target(ReceiveRun& run, const Frame& frame, std::uint32_t length,
                                               std::uint64_t& target) noexcept {
  if constexpr (detail::is_send(opcode)) {
    return run.takes_send(length, target);
  } else {
    target = load_once(frame.address);
    base::release_fence();  // As in place_write().
    return run.opens({.address = target, .length = length, .key = load_once(frame.key)},
                     Access::remote_write) &&
           !(carriage == Carriage::bulk && (load_once(frame.flags) & Frame::wants_offer) != 0 &&
             run.latest_registration().allocation != nullptr);
  }
}

}  // namespace

/// Takes the frames of one kind that lie side by side. Returns whether there was any.
template <SendOpcode opcode, Carriage carriage, Run extent>
[[gnu::noinline]] bool Responder::deliver_at_once(Outlet& outlet) noexcept {
  ReceiveRun run(engine_, outlet, extent == Run::one ? 1 : requests_.frames_in_a_row());
  const Frame* frame = &requests_.front();
  const std::uint32_t first = requests_.consumed();
  std::uint32_t all_flags = 0;
  if (!run.has_room()) [[unlikely]] {
    return false;
  }
  do {
    after_acquire(frame);
    // These are not used again, so they need no load_once(), and become one comparison.
    if (frame->opcode != static_cast<std::uint8_t>(opcode) || frame->carriage != carriage) [[unlikely]] {
      break;
    }
    const std::uint32_t length = load_once(frame->length);
    const std::uint8_t flags = load_once(frame->flags);
    std::uint64_t target = 0;
    if ((flags & Frame::solicited) != 0 ||  // It may have to raise an event.
        !find_target<opcode, carriage>(run, *frame, length, target) ||
        !requests_.unload_whole<carriage>(*frame, {to_pointer(target), length})) [[unlikely]] {
      break;
    }
    run.report({.length = length,
                .opcode = detail::is_send(opcode) ? Opcode::receive : Opcode::receive_write_immediate,
                .has_immediate = detail::has_immediate(opcode),
                .immediate = detail::has_immediate(opcode) ? load_once(frame->immediate) : 0});
    all_flags |= flags;
    ++frame;
  } while (extent == Run::many && run.has_room() && is_ready(*frame, first + run.count()) &&
           !(carriage == Carriage::bulk && requests_.owes_bulk_receipt()));
  if (run.count() == 0) [[unlikely]] {
    return false;
  }
  run.finish();
  requests_.advance(run.count());
  carried_out_ = load_once(frame[-1].position) + 1;
  end_turn((all_flags & Frame::wants_receipt) != 0 ||
           (carriage == Carriage::bulk && requests_.owes_bulk_receipt()));
  return true;
}

template <SendOpcode opcode>
[[gnu::always_inline]] inline bool Responder::deliver_at_once(Outlet& outlet) noexcept {
  if (const Carriage carriage = load_once(requests_.front().carriage); carriage != Carriage::embedded) {
    return carriage == Carriage::bulk && deliver_at_once<opcode, Carriage::bulk, Run::many>(outlet);
  }
  return requests_.has_second_frame() ? deliver_at_once<opcode, Carriage::embedded, Run::many>(outlet)
                                      : deliver_at_once<opcode, Carriage::embedded, Run::one>(outlet);
}

bool Responder::deliver_at_once(Outlet& outlet) noexcept {
  if (hold_ != Hold::none || offset_ != 0) [[unlikely]] {
    return false;
  }
  const SendOpcode opcode{load_once(requests_.front().opcode)};
  if (opcode == SendOpcode::send) [[likely]] {
    return deliver_at_once<SendOpcode::send>(outlet);
  }
  if (opcode == SendOpcode::send_with_immediate) {
    return deliver_at_once<SendOpcode::send_with_immediate>(outlet);
  }
  // A run claims a shared receive, so none may start for a request that uses no receive.
  return opcode == SendOpcode::write_with_immediate &&
         deliver_at_once<SendOpcode::write_with_immediate>(outlet);
}

}  // namespace verbena::software::shm
