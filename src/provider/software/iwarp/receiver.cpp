#include "provider/software/iwarp/receiver.hpp"

#include <array>
#include <atomic>

namespace verbena::software::iwarp {
namespace {

/// Bounds the time for which one call holds the queue pair's lock.
constexpr unsigned max_reads = 16;

/// DDP and RDMAP have different codes for the same mistakes.
struct AccessFaults {
  Fault key;
  Fault bounds;
  Fault wrap;
};
constexpr AccessFaults target_faults{Fault::invalid_target_key, Fault::target_out_of_bounds,
                                     Fault::target_wraps};
constexpr AccessFaults source_faults{Fault::invalid_source_key, Fault::source_out_of_bounds,
                                     Fault::source_wraps};

Fault check_access(const Engine& engine, std::uint32_t key, std::uint64_t address, std::uint64_t size,
                   Access needed) noexcept {
  if (size == 0) {
    return Fault::none;  // The RFCs forbid checking an empty range.
  }
  const AccessFaults& faults = needed == Access::remote_write ? target_faults : source_faults;
  const Registration* registration = engine.find_remote_key(key);
  if (registration == nullptr) {
    return faults.key;
  }
  if (!has(registration->access, needed)) {
    return Fault::access_denied;
  }
  if (registration->covers(address, size)) {
    return Fault::none;
  }
  return address + size < address ? faults.wrap : faults.bounds;
}

/// What an adapter would report for a request that drew this Terminate.
std::optional<CompletionStatus> status_of(const Terminate& terminate) noexcept {
  const unsigned layer_and_type = static_cast<unsigned>(terminate.fault) >> 8U;
  if (layer_and_type == 0x01 || (layer_and_type == 0x11 && terminate.fault != Fault::bad_tagged_version)) {
    return CompletionStatus::remote_access_error;
  }
  switch (terminate.fault) {
    case Fault::no_receive:
      return CompletionStatus::receiver_not_ready;
    case Fault::message_too_long:
    case Fault::broken_stream:
    case Fault::bad_opcode:
      return CompletionStatus::remote_invalid_request;
    case Fault::placement_failure:
      return CompletionStatus::remote_operation_error;
    default:
      return std::nullopt;
  }
}

std::uint64_t run_atomic(const AtomicRequest& atomic, std::byte* target) noexcept {
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
  std::uint64_t original = word.load();
  while (!word.compare_exchange_weak(original, atomic.apply(original))) {
  }
  return original;
}

happening::Served served_atomic(const Engine& engine, const AtomicRequest& atomic,
                                std::uint64_t original) noexcept {
  const bool adds = atomic.operation == AtomicRequest::Operation::fetch_add;
  return {.engine = engine,
          .opcode = adds ? detail::SendOpcode::fetch_add : detail::SendOpcode::compare_swap,
          .range = {atomic.offset, sizeof original, atomic.key},
          .compare_or_add = adds ? atomic.operand : atomic.compare,
          .swap = atomic.operand,
          .original = original};
}

}  // namespace

bool Receiver::pump() {
  bool moved = !heard_ && !input_.pending().empty();
  if (moved) [[unlikely]] {
    consume();  // What the handshake has read.
  }
  for (unsigned reads = 0; reads < max_reads && is_listening(); ++reads) {
    const bool may_have_more = parser_.placeable() != 0 ? read_into_place(moved) : read_once(moved);
    if (!input_.pending().empty()) {
      consume();
    }
    if (!may_have_more) {
      break;
    }
  }
  return moved;
}

bool Receiver::read_once(bool& moved) {
  // A long FPDU is read up to the next header and no further, so that little is left to move to the front.
  const std::size_t known = parser_.fpdu_left();
  const std::size_t size = known > Parser::max_gathered_payload
                               ? known - input_.pending().size() + header_size(segment().type)
                               : Input::usual_read;
  const Input::Read read = input_.read(size);
  moved = moved || read;
  return read.buffered == size;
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

void Receiver::consume() {
  while (is_listening()) {
    switch (parser_.next(input_.pending())) {
      case Parser::Step::need_more:
        return;
      case Parser::Step::whole:
        heard_ = true;
        on_whole(parser_.payload());
        break;
      case Parser::Step::begin:
        heard_ = true;
        admit();
        break;
      case Parser::Step::payload:
        place(parser_.payload());
        break;
      case Parser::Step::end:
        finish();
        break;
      case Parser::Step::fault:
        session_.refuse({.fault = parser_.fault(), .segment = parser_.culprit()});
        return;
    }
  }
}

void Receiver::on_whole(Bytes payload) {
  if (ignored_ == segment().type && payload.empty() && segment().last) [[unlikely]] {
    ignored_.reset();
    return;
  }
  switch (segment().type) {
    case MessageType::read_request:
      return on_read_request(ReadRequest::decode(payload));
    case MessageType::atomic_request:
      return on_atomic_request(AtomicRequest::decode(payload));
    case MessageType::atomic_response:
      return on_atomic_response(AtomicResponse::decode(payload));
    case MessageType::immediate:
    case MessageType::immediate_solicited:
      return on_immediate(ImmediateData::decode(payload));
    case MessageType::terminate:
      return on_terminate(Terminate::decode(payload));
    default:
      break;
  }
  if (const std::optional<Notice> notice = Notice::decode(segment()); notice && session_.terms.extension) {
    on_notice(*notice);
  } else if (admit() && place(payload)) {
    finish();
  }
}

void Receiver::on_notice(const Notice& notice) {
  const auto value = static_cast<std::uint32_t>(notice.value);
  switch (notice.kind) {
    case Notice::Kind::credit:
      return session_.send_credit.on_credit(value);
    case Notice::Kind::demand:
      return session_.receive_credit.on_demand(value);
    case Notice::Kind::not_ready:
      if (session_.send_credit.on_not_ready()) {
        session_.engine.count_receiver_not_ready(1);
        session_.start_retry_timer(session_.engine.terms().receiver_not_ready_retries, notice.delay());
      }
      return;
    case Notice::Kind::immediate:
    case Notice::Kind::invalidate:
      invalidates_ = notice.kind == Notice::Kind::invalidate;
      immediate_ = invalidates_ ? value : detail::swap_immediate(value);
      return;
    case Notice::Kind::goodbye:
      goodbye_ = true;
      return;
    case Notice::Kind::receipt:
      if (session_.terms.extension && !sender_.on_receipt(value)) {
        refuse(Fault::malformed_message);
      }
      return;
    case Notice::Kind::receipt_request:
      return session_.receipts.on_asked();
    default:
      return;
  }
}

void Receiver::on_read_request(const ReadRequest& read) {
  if (!session_.engine.takes(Access::remote_read, read.length)) {
    return session_.refuse_for_terms({.fault = Fault::bad_opcode, .segment = segment(), .read = read},
                                     Access::remote_read, read.length);
  }
  const Fault fault = sender_.can_owe() ? check_access(session_.engine, read.source_key, read.source_offset,
                                                       read.length, Access::remote_read)
                                        : Fault::broken_stream;
  if (fault == Fault::none) {
    count_served();
    session_.engine.tell(happening::Served{.engine = session_.engine,
                                           .opcode = detail::SendOpcode::read,
                                           .range = {read.source_offset, read.length, read.source_key}});
    sender_.owe(Sender::OwedRead{.request = segment(), .read = read});
  } else {
    const Terminate reason{.fault = fault, .segment = segment(), .read = read};
    sender_.can_owe() ? session_.refuse_access(reason, read.source_key, read.source_offset, read.length,
                                               Access::remote_read)
                      : session_.refuse(reason);
  }
}

void Receiver::on_atomic_request(const std::optional<AtomicRequest>& atomic) {
  constexpr std::size_t word = sizeof(std::uint64_t);
  if (!atomic || atomic->offset % word != 0 || !sender_.can_owe()) {
    refuse(atomic ? Fault::broken_stream : Fault::bad_opcode);
  } else if (!session_.engine.takes(Access::remote_atomic, word)) {
    refuse_for_terms(Access::remote_atomic, word);
  } else if (const Registration* target =
                 session_.engine.find_target(atomic->key, atomic->offset, word, Access::remote_atomic);
             target != nullptr && target->can_touch({target->at(atomic->offset), word}, true)) {
    count_served();
    const std::uint64_t original = run_atomic(*atomic, target->at(atomic->offset));
    session_.engine.tell(served_atomic(session_.engine, *atomic, original));
    sender_.owe(AtomicResponse{.id = atomic->id, .original = original});
  } else {
    const Fault fault =
        check_access(session_.engine, atomic->key, atomic->offset, word, Access::remote_atomic);
    session_.refuse_access(
        {.fault = fault != Fault::none ? fault : Fault::invalid_source_key, .segment = segment()},
        atomic->key, atomic->offset, word, Access::remote_atomic);
  }
}

void Receiver::on_atomic_response(const AtomicResponse& response) {
  Engine& engine = session_.engine;
  const std::optional<Position> position = sender_.oldest_unanswered();
  if (!position || !detail::is_atomic(engine.request(*position).opcode()) ||
      response.id != sender_.oldest_unanswered_sequence()) {
    refuse(Fault::bad_opcode);
  } else if (engine.scatter(engine.request(*position).elements(), 0,
                            std::as_bytes(std::span(&response.original, 1)))) {
    sender_.on_answered(*position);
  } else {
    engine.fail_request(*position, CompletionStatus::local_protection_error);
  }
}

void Receiver::on_immediate(const ImmediateData& data) {
  // The application will trust the length, so it is what was placed, whatever the peer says.
  const auto length = static_cast<std::uint32_t>(std::exchange(last_write_length_, 0));
  if (session_.terms.extension && data.write_length != length) {
    refuse(Fault::malformed_message);
  } else if (admit_message(0)) {
    immediate_.reset();
    finish_message({.length = length,
                    .opcode = Opcode::receive_write_immediate,
                    .solicited = segment().type == MessageType::immediate_solicited,
                    .has_immediate = true,
                    .immediate = detail::swap_immediate(data.value)});
  }
}

void Receiver::on_terminate(const Terminate& terminate) {
  Engine& engine = session_.engine;
  session_.terminate.reset();
  const std::string cause = "the peer terminated the connection: " + describe(terminate);
  const std::optional<CompletionStatus> status = status_of(terminate);
  const std::string operation = "talk to " + session_.engine.peer_name();
  if (!engine.is_reliable()) {
    goodbye_ = true;  // Its sender never learns of the receiver's trouble.
    return;
  }
  if (const std::optional<Position> culprit = sender_.blame(terminate)) {
    engine.fail_request(*culprit, status.value_or(CompletionStatus::remote_aborted), cause);
  } else if (status) {
    engine.fail(Failure::Cause::broken_link, Error(*status, operation, cause));
  } else if (terminate.fault == Fault::local_failure && session_.host.outlives_link()) {
    goodbye_ = true;  // As on InfiniBand, only a request that needs the peer finds that it has failed.
  } else {
    engine.fail(Failure::Cause::broken_link, Error(Errc::connection_reset, operation, cause));
  }
}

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
      count_served();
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

void Receiver::count_served() noexcept {
  served_last_ = true;
  session_.receipts.on_carried_out();
  session_.engine.count_served();
}

void Receiver::finish_message(const Arrival& arrival) {
  served_last_ = false;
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
