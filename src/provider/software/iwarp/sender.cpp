#include "provider/software/iwarp/sender.hpp"

#include <algorithm>

namespace verbena::software::iwarp {
namespace {

using detail::SendOpcode;

/// Up to here, copying a payload costs less than two more entries in the kernel's gather list.
constexpr std::uint32_t max_copied_payload = 2048;
/// Bounds the time for which one call holds the queue pair's lock.
constexpr unsigned max_batches = 4;

Segment data_segment(const Request& request, std::uint32_t offset, std::uint32_t sequence) noexcept {
  if (traits(request.opcode()).is_send()) {
    return {.type = request.is(SendFlags::solicited) ? MessageType::send_solicited : MessageType::send,
            .sequence = sequence,
            .offset = offset};
  }
  if (request.length == 0) {
    return {.type = MessageType::write, .key = blank_key};  // Its own key might look like a notice.
  }
  return {.type = MessageType::write, .key = request.remote_key, .offset = request.remote_address + offset};
}

AtomicRequest atomic_request(const Request& request, std::uint32_t id) noexcept {
  AtomicRequest atomic{.id = id, .key = request.remote_key, .offset = request.remote_address};
  if (request.opcode() == SendOpcode::fetch_add) {
    atomic.operand = request.compare_or_add();
  } else {
    atomic.operation = AtomicRequest::Operation::compare_swap;
    atomic.operand = request.swap();
    atomic.operand_mask = AtomicRequest::all_bits;
    atomic.compare = request.compare_or_add();
  }
  return atomic;
}

}  // namespace

bool Sender::pump() {
  for (unsigned batches = 0; batches < max_batches; ++batches) {
    fill();
    has_more_ = false;
    if (output_.is_empty()) {
      return batches != 0;
    }
    if (!output_.flush()) {
      has_more_ = output_.is_blocked();
      return batches != 0;
    }
    if (!session_.terms.extension) {
      taken_ = session_.engine.sent();
      complete_taken();
    }
  }
  has_more_ = true;
  return true;
}

void Sender::owe(const Owed& answer) {
  owed_.push(answer);
  // Fetching at once, where that is possible, spares a read the effects of the requests behind it.
  if (sending_ == Sending::nothing && owed_.size() == 1 && output_.has_room()) {
    sending_ = Sending::answer;
    put_answer();
  }
}

void Sender::fill() {
  const Engine& engine = session_.engine;
  while (output_.has_room() && engine.is_ready() && (sending_ != Sending::nothing || start_message())) {
    if (sending_ == Sending::answer) {
      put_answer();
      continue;
    }
    const Request& request = engine.request(engine.sent());
    // Some kernels' siw misreads an untagged header that a TCP segment ends in, so there each begins one.
    if (!session_.terms.extension && !traits(request.opcode()).is_write() && !output_.is_empty()) {
      return;
    }
    traits(request.opcode()).has_response() ? put_read(request) : put_data(request);
  }
  if (sending_ == Sending::nothing) {
    put_receipt_request();
  }
}

bool Sender::start_message() {
  const Request* request = owed_.empty() || answered_last_ ? startable_request() : nullptr;
  if (request != nullptr) {
    sending_ = Sending::request;
  } else if (!owed_.empty()) {
    sending_ = Sending::answer;
  }
  if (session_.terms.extension && session_.engine.is_ready()) {
    put_notices(request);
  }
  return sending_ != Sending::nothing && session_.engine.is_ready();
}

void Sender::put_notices(const Request* next) {
  const Engine& engine = session_.engine;
  // A request that is held up may have to be the oldest before it can fail.
  wants_receipt_ |= next == nullptr && engine.sent() != engine.posted() && engine.sent() != asked_;
  // One request serves a run of short messages.
  if (next == nullptr || next->length > max_copied_payload) {
    put_receipt_request();
  }
  const bool rides_along = sending_ != Sending::nothing || !output_.is_empty() || session_.receipts.is_due();
  put_credit(rides_along);
  if (rides_along || !output_.is_empty()) {
    put_receipt();
  }
}

void Sender::put_receipt_request() noexcept {
  if (std::exchange(wants_receipt_, false) && session_.terms.extension) {
    asked_ = session_.engine.sent();
    put_notice({.kind = Notice::Kind::receipt_request});
  }
}

void Sender::put_receipt() noexcept {
  if (const std::optional<Notice> notice = session_.receipts.announce(); notice && session_.terms.extension) {
    put_notice(*notice);
  }
}

void Sender::leave_receipt_with_kernel() noexcept {
  if (session_.receipts.has_news() && session_.terms.extension && output_.is_empty() &&
      sending_ == Sending::nothing) {
    put_notice(session_.receipts.take());
    has_more_ = !output_.flush(Output::Push::later) && output_.is_blocked();
  }
}

const Request* Sender::startable_request() {
  Engine& engine = session_.engine;
  SendCredit& credit = session_.send_credit;
  const auto finds_receive = [&] { return !session_.terms.extension || credit.is_available(); };
  const Request* request = held_ ? nullptr : engine.next_request(finds_receive);
  if (request == nullptr || !session_.terms.extension || !traits(request->opcode()).uses_receive) {
    return request;
  }
  if (credit.is_available()) [[likely]] {
    credit.use();
    return request;
  }
  if (const std::optional<Notice> demand = credit.demand()) {
    put_notice(*demand);
  } else if (credit.has_expired() && engine.done() == engine.sent()) {
    engine.fail_request(engine.sent(), CompletionStatus::receiver_not_ready);
  }
  return nullptr;
}

void Sender::put_credit(bool rides_along) {
  Engine& engine = session_.engine;
  ReceiveCredit& credit = session_.receive_credit;
  std::uint32_t total = engine.receives_posted();
  if (engine.claims_one_by_one()) {
    // Others draw on the same queue, so a receive is promised only once it is both wanted and in hand.
    if (!credit.is_demanded()) {
      return;
    }
    total = credit.consumed() + (engine.claim_receive() != nullptr ? 1 : 0);
  }
  if (rides_along || credit.is_demanded() || credit.is_running_low(total)) {
    if (std::optional<Notice> notice = credit.announce(total)) {
      if (notice->kind == Notice::Kind::not_ready) {
        engine.tell(happening::ReceiveMissed{engine});
        notice->set_delay(engine.terms().receiver_not_ready_delay);
      }
      put_notice(*notice);
    }
  }
}

template <typename ForEachPiece>
bool Sender::put_segment(const Segment& segment, ForEachPiece for_each_piece) {
  const bool with_crc = session_.terms.crc;
  std::byte* const begin = output_.end();
  std::byte* at = encode_header(segment, begin);
  // The application may change its bytes at any time. Between the CRC and the socket that would be an error.
  const bool is_copied = segment.payload_size <= max_copied_payload || with_crc;
  const bool found = for_each_piece([&](Bytes piece, const Registration& source) {
    std::byte* const place = std::exchange(at, at + piece.size());
    if (is_copied || !source.is_plain()) {
      return source.copy_out(place, piece);
    }
    output_.leave_hole(place, piece);
    return true;
  });
  output_.commit(found ? seal_fpdu(begin, at, with_crc) : begin);
  output_.roll_back();
  return found;
}

void Sender::put_data(const Request& request) {
  Engine& engine = session_.engine;
  const SendOpcode opcode = request.opcode();
  const std::uint32_t immediate = detail::swap_immediate(request.immediate);
  // This also tells the peer that a Write is not the end of its request, and so not yet for a receipt.
  if (offset_ == 0 && (opcode == SendOpcode::send_with_immediate ||
                       (opcode == SendOpcode::write_with_immediate && session_.terms.extension))) {
    const bool invalidates = request.is(private_flags::invalidates);
    put_notice({.kind = invalidates ? Notice::Kind::invalidate : Notice::Kind::immediate,
                .value = invalidates ? request.immediate : immediate});
  }
  Segment segment = data_segment(request, offset_, next_send_);
  segment.payload_size = next_piece(request.length - offset_, session_.max_payload);
  segment.last = offset_ + segment.payload_size == request.length;
  const bool found = put_segment(segment, [&](auto&& visit) {
    return engine.for_each_source(request, offset_, segment.payload_size, visit);
  });
  if (!found) [[unlikely]] {
    output_.flush();  // Its holes are in memory that the failure gives back to the application.
    engine.fail_request(engine.sent(), CompletionStatus::local_protection_error);
    return;
  }
  offset_ += segment.payload_size;
  if (!segment.last) {
    return;
  }
  if (opcode == SendOpcode::write_with_immediate) {
    const auto type =
        request.is(SendFlags::solicited) ? MessageType::immediate_solicited : MessageType::immediate;
    output_.append_fpdu({.type = type, .sequence = next_send_},
                        ImmediateData{.value = immediate, .write_length = request.length}.encode(),
                        session_.terms.crc);
  }
  next_send_ += traits(opcode).uses_receive ? 1U : 0U;
  wants_receipt_ |= request.is(SendFlags::signaled);
  engine.mark_sent(request);
  data_end_ = engine.sent();
  is_confirmed_ = false;
  end_message();
}

bool Sender::put_write_ahead(Bytes bytes, std::uint64_t address, std::uint32_t key) noexcept {
  const Engine& engine = session_.engine;
  if (!session_.terms.extension || held_ || sending_ != Sending::nothing ||
      engine.sent() != engine.posted() || writes_ahead_.size() == max_writes_ahead || bytes.empty() ||
      !output_.has_room_for(bytes.size())) {
    return false;
  }
  for (Segment segment{.type = MessageType::write, .key = key, .offset = address}; !bytes.empty();) {
    segment.payload_size = next_piece(static_cast<std::uint32_t>(bytes.size()), session_.max_payload);
    segment.last = segment.payload_size == bytes.size();
    output_.append_fpdu(segment, bytes.first(segment.payload_size), session_.terms.crc);
    segment.offset += segment.payload_size;
    bytes = bytes.subspan(segment.payload_size);
  }
  const std::uint32_t requests = engine.sent() - first_ - later_local_requests();
  writes_ahead_.push(requests + counted_writes_ahead_ + static_cast<std::uint32_t>(writes_ahead_.size()) + 1);
  return true;
}

void Sender::put_read(const Request& request) {
  const std::uint32_t sequence = next_read_++;
  if (request.opcode() == SendOpcode::read) {
    // A response is matched with the oldest read, so the peer is told no real key and no address.
    const ReadRequest read{.sink_key = blank_key,
                           .length = request.length,
                           .source_key = request.length != 0 ? request.remote_key : blank_key,
                           .source_offset = request.remote_address};
    output_.append_fpdu({.type = MessageType::read_request, .sequence = sequence}, read.encode(),
                        session_.terms.crc);
  } else {
    output_.append_fpdu({.type = MessageType::atomic_request, .sequence = sequence},
                        atomic_request(request, sequence).encode(), session_.terms.crc);
  }
  ++unanswered_;
  session_.engine.mark_sent(request);
  end_message();
}

void Sender::put_answer() {
  if (const auto* read = std::get_if<OwedRead>(&owed_.front())) {
    put_read_response(*read);
    return;
  }
  output_.append_fpdu({.type = MessageType::atomic_response, .sequence = next_atomic_response_++},
                      std::get<AtomicResponse>(owed_.front()).encode(), session_.terms.crc);
  owed_.pop();
  end_message();
}

void Sender::put_read_response(const OwedRead& owed) {
  const ReadRequest& read = owed.read;
  const std::uint32_t size = std::min(read.length - offset_, session_.max_payload);
  const Segment segment{.type = MessageType::read_response,
                        .last = offset_ + size == read.length,
                        .key = read.sink_key,
                        .offset = read.sink_offset + offset_,
                        .payload_size = size};
  const std::uint64_t address = read.source_offset + offset_;
  const Registration* source =
      session_.engine.find_target(read.source_key, address, size, Access::remote_read);
  const bool found = put_segment(segment, [&](auto&& visit) {
    return size == 0 || (source != nullptr && visit(Bytes(source->at(address), size), *source));
  });
  if (!found) {
    return session_.refuse_access({.fault = Fault::invalid_source_key, .segment = owed.request, .read = read},
                                  read.source_key, address, size, Access::remote_read);
  }
  offset_ += size;
  if (segment.last) {
    owed_.pop();
    end_message();
  }
}

void Sender::put_notice(const Notice& notice) noexcept {
  output_.append_fpdu(notice.encode(), {}, session_.terms.crc);
}

void Sender::end_message() noexcept {
  answered_last_ = sending_ == Sending::answer;
  if (!answered_last_) {
    session_.receipts.on_own_request();
  }
  sending_ = Sending::nothing;
  offset_ = 0;
}

void Sender::complete_taken() noexcept {
  Engine& engine = session_.engine;
  if (!is_ahead(taken_, engine.done())) {
    return;
  }
  const Position stop = unanswered_ == 0 ? taken_ : oldest_unanswered().value_or(taken_);
  engine.complete_until(is_ahead(stop, taken_) ? taken_ : stop);
}

std::optional<Position> Sender::oldest_unanswered() const noexcept {
  const Engine& engine = session_.engine;
  for (Position position = engine.done(); position != engine.sent(); ++position) {
    if (traits(engine.request(position).opcode()).has_response()) {
      return position;
    }
  }
  return std::nullopt;
}

void Sender::on_answered(Position position) noexcept {
  --unanswered_;
  is_confirmed_ |= !is_ahead(data_end_, position);
  session_.engine.complete_until(position + 1);
  complete_taken();
}

bool Sender::on_receipt(std::uint32_t count) noexcept {
  for (; !writes_ahead_.empty() && !is_ahead(writes_ahead_.front(), count); ++counted_writes_ahead_) {
    writes_ahead_.pop();
  }
  const Position end = first_ + count - counted_writes_ahead_ + later_local_requests();
  if (end - taken_ > session_.engine.sent() - taken_) {
    return false;
  }
  taken_ = end;
  complete_taken();
  return true;
}

std::optional<DeliveryCheck::Plan> Sender::plan_delivery_check() const noexcept {
  if (session_.terms.extension || is_confirmed_) {
    return std::nullopt;
  }
  // Nothing may follow half a message.
  return DeliveryCheck::Plan{
      .depth = sending_ == Sending::nothing ? session_.engine.terms().initiator_depth : 0,
      .unanswered = unanswered_,
      .sequence = next_read_};
}

std::optional<Position> Sender::blame(const Terminate& terminate) const noexcept {
  if (!terminate.segment) {
    return terminate.read ? oldest_unanswered() : std::nullopt;
  }
  const Engine& engine = session_.engine;
  const Segment& segment = *terminate.segment;
  // Walk back from the newest request, to recover each one's sequence number. The oldest match counts.
  const Position started = engine.sent() + (sending_ == Sending::request ? 1 : 0);
  std::uint32_t send = next_send_;
  std::uint32_t read = next_read_;
  std::optional<Position> culprit;
  for (Position position = started; position != engine.done();) {
    const Request& request = engine.request(--position);
    const SendOpcode opcode = request.opcode();
    if (position != engine.sent()) {
      send -= traits(opcode).uses_receive ? 1U : 0U;
      read -= traits(opcode).has_response() ? 1U : 0U;
    }
    bool matches = false;
    if (segment.type == MessageType::write) {
      const bool has_arrived = session_.terms.extension && is_ahead(taken_, position);
      matches = !has_arrived && traits(opcode).is_write() && segment.key == request.remote_key &&
                segment.offset - request.remote_address < request.length;
    } else if (queue_of(segment.type) == Queue::requests) {
      matches = traits(opcode).has_response() && segment.sequence == read;
    } else if (!is_tagged(segment.type) && queue_of(segment.type) == Queue::sends) {
      matches = traits(opcode).uses_receive && segment.sequence == send;
    }
    culprit = matches ? position : culprit;
  }
  return culprit;
}

}  // namespace verbena::software::iwarp
