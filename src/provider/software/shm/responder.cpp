#include "provider/software/shm/responder.hpp"

namespace verbena::software::shm {

Responder::Responder(Wire& wire, Requester& requester) noexcept
    : wire_(wire),
      engine_(wire.engine),
      requester_(requester),
      requests_(wire.segment.requests[wire.peer], wire.segment.request_bulk[wire.peer],
                wire.mine.request_receipt),
      responses_(wire.segment.responses[wire.me], wire.segment.response_bulk[wire.me],
                 wire.theirs.response_receipt) {
  on_receives_posted();
}

void Responder::write_receipt() noexcept {
  wire_.set_work_in_hand(Wire::resumed_send, false);
  if (requests_.unreceipted() != 0) {
    requests_.write_receipt(carried_out_);
    wire_.doorbell.ring(Doorbell::receipts);
    if (std::exchange(has_completed_signaled_, false)) {
      wire_.doorbell.ring(Waker::Kind::completion, signaled_end_);
    }
  }
}

bool Responder::refuse(Position position, CompletionStatus status) noexcept {
  hold_ = Hold::refused;
  write_receipt();
  wire_.mine.status.refused_position.store(position, std::memory_order_relaxed);
  wire_.mine.status.refusal.store(static_cast<std::uint32_t>(status), std::memory_order_release);
  wire_.announce_status();
  return false;
}

/// Comes before whatever a frame leads to that no permit can cancel. If the peer may have taken the frame
/// back, it returns false, and the frame is looked at again in the next turn.
bool Responder::stand_firm(const Frame& frame) noexcept {
  if (is_plain_transfer(detail::SendOpcode{frame.opcode}) && !wire_.mine.turnstile.stand_firm(*turn_)) {
    hold_ = Hold::turnstile;
    return false;
  }
  return true;
}

// The refusal goes out before the engine fails, or the peer would see only that, and not why.

bool Responder::refuse_for_receive(const Frame& frame, CompletionStatus status,
                                   std::string_view why) noexcept {
  const bool too_short = status == CompletionStatus::local_length_error;
  if (engine_.is_reliable()) {
    refuse(frame.position, too_short ? CompletionStatus::remote_invalid_request
                           : status == CompletionStatus::local_access_error
                               ? CompletionStatus::remote_access_error
                               : CompletionStatus::remote_operation_error);
  }
  engine_.fail_receive(status, why);
  return false;
}

bool Responder::refuse_and_fail(const Frame& frame, CompletionStatus status, std::string_view why) {
  if (!stand_firm(frame)) {
    return false;
  }
  if (!engine_.is_reliable()) {
    return drop(frame, why);
  }
  refuse(frame.position, status);
  if (wire_.is_own_peer()) {
    return false;  // The request is to fail with its own status, and takes the queue pair with it.
  }
  const std::string_view operation = to_string(traits(detail::SendOpcode{frame.opcode}).completion);
  engine_.fail(status == CompletionStatus::remote_access_error ? Failure::Cause::refused_access
                                                               : Failure::Cause::refused_request,
               Error(status, fmt::format("serve a {} from {}", operation, wire_.engine.peer_name()), why));
  return false;
}

inline const Receive* Responder::receive_for(const Frame& frame) {
  if (const Receive* receive = engine_.claim_receive()) [[likely]] {
    return receive;
  }
  hold_ = Hold::receive;
  if (std::exchange(unreceived_, frame.position) != frame.position) {
    engine_.tell(happening::ReceiveMissed{engine_});
    auto& count = wire_.mine.receiver_not_ready;
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    retry_deadline_ = receiver_not_ready_deadline(wire_.theirs.retries.load(std::memory_order_relaxed),
                                                  engine_.terms().receiver_not_ready_delay);
  }
  check_retry_deadline();
  return nullptr;
}

void Responder::check_retry_deadline() {
  if (hold_ != Hold::receive || retry_deadline_ == Deadline::max()) {
    return;
  }
  if (Clock::now() >= retry_deadline_) {
    refuse(unreceived_.value(), CompletionStatus::receiver_not_ready);
  } else {
    wire_.host.wake_by(retry_deadline_);
  }
}

inline void Responder::check_piece(const Frame& frame, std::size_t size) const {
  if (offset_ > frame.length || size > frame.length - offset_) [[unlikely]] {
    throw_protocol_error("a piece that goes past the end of its message");
  }
}

[[gnu::always_inline]] inline void Responder::finish_message(const Frame& frame, Opcode opcode) noexcept {
  carried_out_ = frame.position + 1;
  if ((frame.flags & Frame::signaled) != 0) {
    has_completed_signaled_ = true;
    signaled_end_ = carried_out_;
  }
  if (engine_.is_observed() && opcode != Opcode::receive && opcode != Opcode::fetch_add) [[unlikely]] {
    engine_.tell(happening::Served{.engine = engine_,
                                   .opcode = detail::SendOpcode{frame.opcode},
                                   .range = {frame.address, frame.length, frame.key},
                                   .immediate = frame.immediate});
  }
  if (opcode >= Opcode::receive) {
    engine_.complete_receive({.length = frame.length,
                              .opcode = opcode,
                              .solicited = (frame.flags & Frame::solicited) != 0,
                              .has_immediate = detail::has_immediate(detail::SendOpcode{frame.opcode}),
                              .immediate = frame.immediate,
                              .invalidates = (frame.flags & Frame::invalidates) != 0});
  } else {
    engine_.count_served(frame.length);
  }
}

bool Responder::finish_piece(const Frame& frame, std::size_t size, Opcode opcode) {
  offset_ += static_cast<std::uint32_t>(size);
  bytes_this_turn_ += size;
  carried_out_ = frame.position;
  if (offset_ == frame.length) {
    offset_ = 0;
    finish_message(frame, opcode);
  }
  return true;
}

/// Passes over a piece of an unreliable request, and over all that follow. The sender sees a success.
bool Responder::drop(const Frame& frame, std::string_view why) {
  const detail::SendOpcode opcode{frame.opcode};
  if (!is_dropping_) {
    engine_.drop_message(why, traits(opcode).uses_receive);
  }
  const std::size_t size = frame.payload == Payload::pulled   ? frame.pull.size
                           : frame.payload == Payload::placed ? frame.length
                                                              : requests_.bytes_of(frame).size();
  offset_ = opcode == detail::SendOpcode::write ? frame.offset_of(size) : offset_;  // As in place_write().
  check_piece(frame, size);
  finish_piece(frame, size, traits(opcode).uses_receive ? Opcode::receive : Opcode::write);
  is_dropping_ = offset_ != 0;
  return true;
}

bool Responder::pull_send(const Frame& frame, const Receive& receive) {
  check_piece(frame, frame.pull.size);
  const PeerBlock source = wire_.peer_memory.locate(frame.pull);
  bool placed = false;
  const auto copy = [&] { placed = engine_.scatter(receive, offset_, {source.start, frame.pull.size}); };
  if (source.start == nullptr || !wire_.peer_memory.copy(source, true, copy)) {
    // The sender has taken its memory back. The receive stays posted.
    return refuse(frame.position, CompletionStatus::local_protection_error);
  }
  if (!placed) {
    return refuse_for_receive(frame, CompletionStatus::local_protection_error);
  }
  return finish_piece(frame, frame.pull.size, Opcode::receive);
}

inline bool Responder::place_send(const Frame& frame) {
  const Receive* receive = receive_for(frame);
  if (receive == nullptr) [[unlikely]] {
    return false;
  }
  if (frame.length > receive->capacity) [[unlikely]] {
    return refuse_for_receive(frame, CompletionStatus::local_length_error,
                              explain_short_receive(frame.length, *receive));
  }
  if (frame.payload == Payload::pulled) {
    return pull_send(frame, *receive);
  }
  const std::span<const std::byte> bytes = requests_.bytes_of(frame);
  check_piece(frame, bytes.size());
  if (!engine_.scatter<Source::ring>(*receive, offset_, bytes)) [[unlikely]] {
    return refuse_for_receive(frame, CompletionStatus::local_protection_error);
  }
  return finish_piece(frame, bytes.size(), Opcode::receive);
}

bool Responder::refuse_access(const Frame& frame) {
  if (!stand_firm(frame)) {
    return false;
  }
  engine_.tell(happening::Denied{engine_, {frame.address, frame.length, frame.key}});
  const provider::OpcodeTraits& request = traits(detail::SendOpcode{frame.opcode});
  const std::string why =
      engine_.explain_target(frame.key, frame.address, frame.length, request.remote_access);
  return request.uses_receive && engine_.is_reliable() && !wire_.is_own_peer()
             ? refuse_for_receive(frame, CompletionStatus::local_access_error, why)
             : refuse_and_fail(frame, CompletionStatus::remote_access_error, why);
}

/// The whole range is checked for every piece: a bad request changes nothing, and a key may go at any time.
inline const Registration* Responder::target_of(const Frame& frame) {
  const Access needed = traits(detail::SendOpcode{frame.opcode}).remote_access;
  const Registration* registration = engine_.find_target(frame.key, frame.address, frame.length, needed);
  if (registration == nullptr) [[unlikely]] {
    return nullptr;
  }
  if ((frame.flags & Frame::wants_invitation) != 0 && registration->allocation != nullptr &&
      engine_.takes_any_length() && wire_.invitations.suggest_key(frame.key)) {
    wire_.host.wake_by(Clock::now());
  }
  return registration;
}

/// Returns false if it has to be done again, without the permit.
inline bool Responder::write_in_turn(std::byte* to, std::span<const std::byte> bytes) noexcept {
  Turnstile& turnstile = wire_.mine.turnstile;
  const std::size_t body = bytes.size() - base::last_word_size(to, bytes.size());
  for (int attempt = 0; attempt < base::Permit::most_attempts; ++attempt) {
    if ((body == 0 || turn_->copy(to, bytes.first(body), Source::ring)) &&
        turnstile.finish(*turn_, requests_.consumed(), to + body, bytes.subspan(body))) [[likely]] {
      return true;
    }
    turnstile.reach(requests_.consumed());
  }
  return false;
}

inline bool Responder::place_write(const Frame& frame) {
  const bool notifies = detail::has_immediate(detail::SendOpcode{frame.opcode});
  const Opcode opcode = notifies ? Opcode::receive_write_immediate : Opcode::write;
  if (notifies && receive_for(frame) == nullptr) {
    return false;
  }
  if (engine_.is_dropping_message()) [[unlikely]] {
    return drop(frame, {});
  }
  if (frame.payload == Payload::placed || frame.length == 0) {
    check_piece(frame, frame.length);
    return finish_piece(frame, frame.length, opcode);
  }
  const std::span<const std::byte> bytes = requests_.bytes_of(frame);
  offset_ = frame.offset_of(bytes.size());  // The pieces before it may have been void.
  check_piece(frame, bytes.size());
  const Registration* target = target_of(frame);
  base::release_fence();  // A thread that watches for this write must also see those before it.
  if (target == nullptr) [[unlikely]] {
    return refuse_access(frame);
  }
  std::byte* const to = target->at(frame.address + offset_);
  if (notifies || bytes.empty() || !target->is_plain() || !write_in_turn(to, bytes)) {
    if (!stand_firm(frame)) {
      return false;
    }
    if (!target->write<Source::ring>({to, bytes.size()}, bytes.data())) [[unlikely]] {
      return refuse_access(frame);
    }
    if (!notifies) {
      wire_.mine.turnstile.reach(requests_.consumed() + 1);
    }
  }
  return finish_piece(frame, bytes.size(), opcode);
}

bool Responder::wait_for_room() noexcept {
  hold_ = Hold::response_room;
  wire_.doorbell.ring(Doorbell::frames);
  return false;
}

// The response to a signaled request is announced with its receipt, to the thread that waits for it.
void Responder::announce_response(const Frame& frame) noexcept {
  if ((frame.flags & Frame::signaled) == 0) {
    wire_.doorbell.ring(Doorbell::frames);
  }
}

bool Responder::publish_in_turn(const Frame& frame, Frame& response) noexcept {
  const std::uint32_t mark = ready_mark(responses_.produced());
  if (turn_->store(reinterpret_cast<std::byte*>(&response.mark), std::as_bytes(std::span(&mark, 1)))) {
    responses_.advance(1);
    return true;
  }
  if (!stand_firm(frame)) {
    return false;
  }
  responses_.publish(response);
  wire_.mine.turnstile.reach(requests_.consumed());
  return true;
}

bool Responder::answer_read(const Frame& frame) {
  check_piece(frame, 0);
  const Registration* source = frame.length == 0 ? nullptr : target_of(frame);
  if (source == nullptr && frame.length != 0) {
    return refuse_access(frame);
  }
  do {
    const std::uint32_t left = frame.length - offset_;
    const Producer<response_frames> unchanged = responses_;
    Frame* response = responses_.claim();
    const std::span<std::byte> room =
        response != nullptr ? responses_.make_room(*response, left) : std::span<std::byte>();
    if (response == nullptr || (room.empty() && left != 0)) {
      return wait_for_room();
    }
    if (source != nullptr &&
        !source->copy_out(room.data(), {source->at(frame.address + offset_), room.size()})) {
      return refuse_access(frame);
    }
    response->position = frame.position;
    if (!publish_in_turn(frame, *response)) [[unlikely]] {
      responses_ = unchanged;
      return false;
    }
    finish_piece(frame, room.size(), Opcode::read);
  } while (offset_ != 0 && bytes_this_turn_ < tuning::bytes_per_turn);
  announce_response(frame);
  return offset_ == 0;
}

bool Responder::answer_atomic(const Frame& frame) {
  if (frame.length != sizeof(std::uint64_t) || offset_ != 0) {
    throw_protocol_error("an atomic that is not 8 bytes long");
  }
  if (frame.address % sizeof(std::uint64_t) != 0) {
    return refuse_and_fail(frame, CompletionStatus::remote_invalid_request,
                           fmt::format("its address, {:#x}, is not a multiple of 8", frame.address));
  }
  const Registration* target = target_of(frame);
  if (target == nullptr || !target->can_touch({target->at(frame.address), frame.length}, true)) {
    return refuse_access(frame);
  }
  Frame* response = responses_.claim();
  if (response == nullptr) {
    return wait_for_room();
  }
  const std::uint64_t old = apply_atomic(target->at(frame.address), detail::SendOpcode{frame.opcode},
                                         frame.operands.compare_or_add, frame.operands.swap);
  engine_.tell(happening::Served{.engine = engine_,
                                 .opcode = detail::SendOpcode{frame.opcode},
                                 .range = {frame.address, frame.length, frame.key},
                                 .compare_or_add = frame.operands.compare_or_add,
                                 .swap = frame.operands.swap,
                                 .original = old});
  std::memcpy(responses_.make_room(*response, sizeof old).data(), &old, sizeof old);
  response->position = frame.position;
  responses_.publish(*response);
  announce_response(frame);
  return finish_piece(frame, sizeof old, Opcode::fetch_add);
}

/// For a void frame, which the peer has carried out by itself.
bool Responder::pass_over(const Frame& frame) {
  static_cast<void>(target_of(frame));  // It may lead to an invitation.
  offset_ = 0;
  is_dropping_ = false;
  carried_out_ = frame.position;
  return true;
}

inline bool Responder::carry_out(const Frame& frame) {
  if (frame.opcode >= provider::opcode_table.size()) [[unlikely]] {
    throw_protocol_error("an unknown operation");
  }
  const provider::OpcodeTraits& request = traits(detail::SendOpcode{frame.opcode});
  if (is_plain_transfer(detail::SendOpcode{frame.opcode})) {
    if (turn_) {
      wire_.mine.turnstile.reach(requests_.consumed());
    } else if (turn_ = wire_.mine.turnstile.begin_turn(requests_.consumed()); !turn_) [[unlikely]] {
      hold_ = Hold::turnstile;
      return false;
    }
    if (front_is_void()) [[unlikely]] {
      return pass_over(frame);
    }
  }
  if (is_dropping_ || !engine_.takes(request.remote_access, frame.length)) [[unlikely]] {
    return refuse_and_fail(frame, CompletionStatus::remote_invalid_request,
                           engine_.explain_terms(request.remote_access, frame.length));
  }
  if (request.uses_receive) {
    requester_.collect_before_message();
    if (!engine_.is_ready()) [[unlikely]] {
      return false;
    }
  }
  switch (detail::SendOpcode{frame.opcode}) {
    case detail::SendOpcode::send:
    case detail::SendOpcode::send_with_immediate:
      return place_send(frame);
    case detail::SendOpcode::write:
    case detail::SendOpcode::write_with_immediate:
      return place_write(frame);
    case detail::SendOpcode::read:
      return answer_read(frame);
    default:
      return answer_atomic(frame);
  }
}

/// Returns whether the turn goes on.
inline bool Responder::serve_frame() {
  const Frame frame = requests_.read();
  const bool finished = carry_out(frame);
  if (finished) {
    requests_.pop(frame);
  }
  // After a long copy, a receipt costs little beside making the producer wait for the next one.
  if (!finished || requests_.owes_bulk_receipt()) {
    write_receipt();
  }
  return finished && bytes_this_turn_ < tuning::bytes_per_turn;
}

void Responder::serve() {
  hold_ = Hold::none;
  bytes_this_turn_ = 0;
  std::uint32_t left = tuning::frames_per_turn;
  while (serve_frame() && requests_.has_frame() && --left != 0 && engine_.is_ready()) {
  }
  const bool may_start_afresh = has_completed_signaled_;
  write_receipt();
  if (std::exchange(turn_, std::nullopt)) {
    wire_.mine.turnstile.end_turn();
    // As in deliver_at_once().
    if (left != tuning::frames_per_turn && !may_start_afresh && is_in_stream() && !requests_.has_frame()) {
      gathering_.start();
    }
  }
}

}  // namespace verbena::software::shm
