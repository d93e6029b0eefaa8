#include "provider/software/iwarp/receiver.hpp"

#include <atomic>

#include "provider/software/iwarp/access.hpp"

namespace verbena::software::iwarp {
namespace {

/// Bounds the time for which one call holds the queue pair's lock.
constexpr unsigned max_reads = 16;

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
  input_.pause();
  return moved;
}

bool Receiver::read_once(bool& moved) {
  // A long FPDU is read up to the next header and no further, so that little is left to move to the front.
  const std::size_t known = parser_.fpdu_left();
  // With CRC every payload is copied anyway. Without, the less of a long one is read here, the better.
  const std::size_t blind =
      session_.terms.crc ? Input::capacity - input_.pending().size() : Input::usual_read;
  const std::size_t size = known > Parser::max_gathered_payload
                               ? known - input_.pending().size() + header_size(segment().type)
                               : blind;
  const Input::Read read = input_.read(size);
  moved = moved || read;
  return read.buffered == size;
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
    count_served(read.length);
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
    count_served(word);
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

}  // namespace verbena::software::iwarp
