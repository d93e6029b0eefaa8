// Segments that carry data: where they may go, and how they get there.

#include <array>

#include "provider/software/iwarp/access.hpp"
#include "provider/software/iwarp/receiver.hpp"

namespace verbena::software::iwarp {

bool Receiver::admit() {
  placed_ = 0;
  switch (segment().type) {
    case MessageType::write:
      return admit_write();
    case MessageType::read_response:
      return admit_read_response();
    case MessageType::send:
    case MessageType::send_solicited:
      return (session_.engine.takes(Access::none, segment().offset + segment().payload_size) ||
              refuse_for_terms(Access::none, segment().offset + segment().payload_size)) &&
             admit_message(segment().payload_size);
    default:
      return refuse(Fault::cannot_invalidate);  // Between verbena peers, a notice does that.
  }
}

bool Receiver::admit_write() {
  Engine& engine = session_.engine;
  const std::uint32_t size = segment().payload_size;
  // Without its immediate data, which is announced first, a write is of no use.
  is_dropping_write_ |= immediate_ && !engine.is_reliable() && engine.is_dropping_message();
  if (is_dropping_write_ || size == 0) {
    return true;  // An empty one may be a part of the handshake.
  }
  if (!engine.takes(Access::remote_write, written_ + size)) {
    return refuse_for_terms(Access::remote_write, written_ + size);
  }
  const Fault fault = check_access(engine, segment().key, segment().offset, size, Access::remote_write);
  return fault == Fault::none || refuse_write(fault);
}

bool Receiver::admit_read_response() {
  Engine& engine = session_.engine;
  const std::optional<Position> position = sender_.oldest_unanswered();
  if (!position || engine.request(*position).opcode() != detail::SendOpcode::read) {
    return refuse(Fault::bad_opcode);
  }
  read_ = *position;
  const std::uint32_t left = engine.request(read_).length - answered_;
  const std::uint32_t size = segment().payload_size;
  const bool fits = segment().offset == answered_ && (segment().last ? size == left : size <= left);
  if (fits && segment().key == blank_key) {
    return true;
  }
  session_.terminate = {.fault = fits ? Fault::invalid_target_key : Fault::target_out_of_bounds,
                        .segment = segment()};
  engine.fail_request(read_, CompletionStatus::bad_response, describe(*session_.terminate));
  return false;
}

bool Receiver::admit_message(std::uint32_t size) {
  const Receive* receive = early_.is_empty() ? session_.engine.claim_receive() : nullptr;
  is_early_ = receive == nullptr;
  if (is_early_) [[unlikely]] {
    // A verbena peer has no excuse, since it is given credit only for receives that are there.
    const bool may_wait = !session_.terms.extension && session_.own_retries != 0;
    return (may_wait && early_.grow(size)) || refuse(Fault::no_receive);
  }
  const std::uint64_t end = segment().offset + size;
  return end <= receive->capacity ||
         fail_receive(Fault::message_too_long, CompletionStatus::local_length_error,
                      explain_short_receive(end, *receive));
}

template <typename Visit>
bool Receiver::for_each_target(std::uint32_t size, Visit visit) {
  Engine& engine = session_.engine;
  const std::uint64_t offset = segment().offset + placed_;
  if (segment().type == MessageType::write) {
    const Registration* target = engine.find_target(segment().key, offset, size, Access::remote_write);
    return is_dropping_write_ || (target != nullptr && visit(std::span(target->at(offset), size), *target)) ||
           refuse_write(Fault::invalid_target_key);
  }
  if (segment().type == MessageType::read_response) {
    const bool found = engine.keys().for_each_piece(engine.request(read_).elements(), offset, size,
                                                    Access::local_write, visit);
    if (!found) {
      engine.fail_request(read_, CompletionStatus::local_protection_error);
    }
    return found;
  }
  if (is_early_) [[unlikely]] {
    return visit(std::span(early_.newest().data).subspan(offset, size), Registration());
  }
  return engine.receive_keys().for_each_piece(engine.claim_receive()->elements(), offset, size,
                                              Access::local_write, visit) ||
         fail_receive(Fault::placement_failure, CompletionStatus::local_protection_error);
}

bool Receiver::read_into_place(bool& moved) {
  std::array<iovec, max_elements + 1> pieces;
  std::size_t count = 0;
  bool is_plain = true;
  const bool found =
      for_each_target(parser_.placeable(), [&](std::span<std::byte> piece, const Registration& target) {
        pieces[count++] = {piece.data(), piece.size()};
        is_plain = is_plain && target.is_plain();
        return true;
      });
  if (!found || count == 0 || !is_plain) {
    return found && read_once(moved);  // A message that is being dropped has no place.
  }
  // The next header comes along, and most likely begins another payload that can go straight into place.
  const std::size_t tail =
      base::word_size + trailer_size(segment().payload_size) + header_size(segment().type);
  const Input::Read read = input_.read(std::span(pieces).first(count + 1), tail);
  parser_.skip(read.placed);
  placed_ += static_cast<std::uint32_t>(read.placed);
  moved = moved || read;
  return read.buffered == tail;
}

bool Receiver::place(Bytes piece) {
  const auto size = static_cast<std::uint32_t>(piece.size());
  const bool found =
      size == 0 || for_each_target(size, [next = piece.data()](std::span<std::byte> to,
                                                               const Registration& target) mutable {
        return target.write(to, std::exchange(next, next + to.size()));
      });
  placed_ += size;
  return found;
}

void Receiver::finish() {
  const Segment& done = segment();
  if (done.type == MessageType::write) {
    written_ += done.payload_size;
    last_write_length_ = done.last ? std::exchange(written_, 0) : 0;
    is_dropping_write_ = is_dropping_write_ && !done.last;
    if (last_write_length_ != 0 || (done.last && immediate_)) {
      const auto length = static_cast<std::uint32_t>(last_write_length_);
      session_.engine.tell(happening::Served{
          .engine = session_.engine,
          .opcode = immediate_ ? detail::SendOpcode::write_with_immediate : detail::SendOpcode::write,
          .range = {done.offset + done.payload_size - length, length, done.key},
          .immediate = immediate_.value_or(0)});
    }
    if (done.last && !immediate_) {
      count_served(static_cast<std::uint32_t>(last_write_length_));
    }
  } else if (done.type == MessageType::read_response) {
    answered_ = done.last ? 0 : answered_ + done.payload_size;
    if (done.last) {
      sender_.on_answered(read_);
    }
  } else if (done.last) {
    finish_message({.length = static_cast<std::uint32_t>(done.offset + done.payload_size),
                    .solicited = done.type == MessageType::send_solicited,
                    .has_immediate = immediate_.has_value(),
                    .immediate = immediate_.value_or(0),
                    .invalidates = immediate_ && invalidates_});
    immediate_.reset();
  }
}

void Receiver::count_served(std::uint32_t length) noexcept {
  ++served_in_a_row_;
  session_.receipts.on_carried_out();
  session_.engine.count_served(length);
}

void Receiver::finish_message(const Arrival& arrival) {
  served_in_a_row_ = 0;
  session_.receive_credit.on_consumed();
  if (!is_early_) [[likely]] {
    session_.receipts.on_carried_out();
    session_.engine.complete_receive(arrival);
    return;
  }
  early_.newest().arrival = arrival;
  early_.newest().is_whole = true;
  deliver_early_sends();
}

void Receiver::deliver_early_sends() {
  Engine& engine = session_.engine;
  while (const EarlySends::Message* message = early_.deliverable()) {
    const Receive* receive = engine.claim_receive();
    if (receive == nullptr) {
      if (session_.retry_deadline == Deadline::max()) {
        session_.start_retry_timer(session_.own_retries, engine.terms().receiver_not_ready_delay);
      }
      return;
    }
    session_.retry_deadline = Deadline::max();
    if (message->data.size() > receive->capacity) {
      session_.terminate = {.fault = Fault::message_too_long};
      engine.fail_receive(CompletionStatus::local_length_error);
    } else if (!engine.scatter(*receive, 0, message->data)) {
      session_.terminate = {.fault = Fault::placement_failure};
      engine.fail_receive(CompletionStatus::local_protection_error);
    } else {
      engine.complete_receive(message->arrival);
    }
    early_.drop_oldest();
  }
}

bool Receiver::refuse(Fault fault) {
  session_.refuse({.fault = fault, .segment = segment()});
  return false;
}

bool Receiver::drop(std::string_view why) noexcept {
  is_dropping_write_ = segment().type == MessageType::write;
  session_.engine.drop_message(why, !is_dropping_write_ || immediate_);
  return true;
}

bool Receiver::refuse_for_terms(Access needed, std::uint64_t length) {
  if (!session_.engine.is_reliable()) {
    return drop(session_.engine.explain_terms(needed, length));
  }
  session_.refuse_for_terms({.fault = Fault::bad_opcode, .segment = segment()}, needed, length);
  return false;
}

bool Receiver::refuse_write(Fault fault) {
  Engine& engine = session_.engine;
  const auto why = [&] {
    return engine.explain_target(segment().key, segment().offset, segment().payload_size,
                                 Access::remote_write);
  };
  if (!engine.is_reliable()) {
    return drop(why());
  }
  if (immediate_ && engine.claim_receive() != nullptr) {
    engine.tell(happening::Denied{engine, {segment().offset, segment().payload_size, segment().key}});
    return fail_receive(fault, CompletionStatus::local_access_error, why());
  }
  session_.refuse_access({.fault = fault, .segment = segment()}, segment().key, segment().offset,
                         segment().payload_size, Access::remote_write);
  return false;
}

bool Receiver::fail_receive(Fault fault, CompletionStatus status, std::string_view why) {
  session_.terminate = {.fault = fault, .segment = segment()};
  session_.engine.fail_receive(status, why);
  return false;
}

}  // namespace verbena::software::iwarp
