#include "provider/software/shm/requester.hpp"

#include "provider/software/queue_pair/test_settings.hpp"

namespace verbena::software::shm {

using detail::SendOpcode;

Requester::Requester(Wire& wire) noexcept
    : wire_(wire),
      engine_(wire.engine),
      requests_(wire.segment.requests[wire.me], wire.segment.request_bulk[wire.me],
                wire.theirs.request_receipt),
      responses_(wire.segment.responses[wire.peer], wire.segment.response_bulk[wire.peer],
                 wire.mine.response_receipt),
      ring_end_(engine_.sent()),
      barrier_end_(ring_end_) {}

Frame* Requester::claim_frame() noexcept {
  Frame* frame = requests_.claim();
  if (frame == nullptr) [[unlikely]] {
    hold_ = Hold::ring_full;
  }
  return frame;
}

void Requester::send_frame(const Request& request, Frame& frame) noexcept {
  frame.opcode = static_cast<std::uint8_t>(request.opcode());
  frame.flags = static_cast<std::uint8_t>(extra_flags_ | Frame::flags_from(request.flags()));
  frame.position = engine_.sent();
  frame.length = request.length;
  frame.immediate = request.immediate;
  frame.key = request.remote_key;
  frame.address = request.remote_address;
  requests_.publish(frame);
  // A backlog would otherwise wait for each line in turn.
  if (engine_.posted() - engine_.sent() > tuning::frames_prefetched_singly) {
    base::prefetch_for_writing(&requests_.at(requests_.produced() - 1 + tuning::frames_prefetched_singly));
  }
  has_news_for_device_ |= !traits(request.opcode()).uses_receive;
}

void Requester::finish_in_ring(const Request& request) noexcept {
  engine_.mark_sent(request);
  ring_end_ = engine_.sent();
  ring_is_idle_ = false;
  if (traits(request.opcode()).uses_receive) {
    ++receives_used_;
    has_news_for_application_ = true;
    message_end_ = requests_.produced();
  } else {
    one_sided_end_ = ring_end_;
    one_sided_due_ = true;
  }
}

bool Requester::load_pull(const Request& request, Frame& frame, std::uint32_t& most) {
  std::uint32_t before = 0;  // Bytes that come before the first element that can be pulled.
  bool found = false;
  engine_.for_each_source(
      request, offset_, most, [&](std::span<const std::byte> piece, const Registration& source) {
        if (piece.size() >= tuning::smallest_pull && source.allocation != nullptr) {
          const Allocation& allocation = *source.allocation;
          found = wire_.invitations.is_mapped(allocation.arena());
          if (found && before == 0) {
            frame.payload = Payload::pulled;
            frame.pull = {
                .arena = allocation.arena().id(),
                .token = allocation.token(),
                .offset = static_cast<std::uint64_t>(piece.data() - allocation.arena().bytes().data()),
                .cell = allocation.block().cell,
                .size = static_cast<std::uint32_t>(
                    std::min<std::size_t>(piece.size(), tuning::largest_direct_piece))};
            offset_ += std::min(static_cast<std::uint32_t>(piece.size()), tuning::largest_direct_piece);
          } else if (!found && wire_.invitations.suggest_arena(source)) {
            wire_.host.wake_by(Clock::now());
          }
        }
        before += found ? 0 : static_cast<std::uint32_t>(piece.size());
        return !found;
      });
  most = found ? before : most;
  return found && before == 0;
}

inline bool Requester::load_piece(const Request& request, Frame& frame) {
  std::uint32_t most = request.length - offset_;
  if (most >= tuning::smallest_pull && traits(request.opcode()).is_send() &&
      load_pull(request, frame, most)) {
    return true;
  }
  const std::span<std::byte> room = requests_.make_room(frame, most);
  if (room.empty() && most != 0) {
    hold_ = Hold::ring_full;
    return false;
  }
  if (!engine_.gather(request, offset_, room)) [[unlikely]] {
    engine_.fail_request(engine_.sent(), CompletionStatus::local_protection_error);
    return false;
  }
  if (frame.payload == Payload::bulk) {
    frame.bulk.offset = offset_;
  }
  offset_ += static_cast<std::uint32_t>(room.size());
  return true;
}

bool Requester::send_through_ring(const Request& request) {
  if (traits(request.opcode()).has_response()) {
    Frame* frame = claim_frame();
    if (frame == nullptr) {
      return false;
    }
    frame->payload = Payload::embedded;
    if (detail::is_atomic(request.opcode())) {
      frame->operands = {.compare_or_add = request.compare_or_add(), .swap = request.swap()};
    }
    send_frame(request, *frame);
    response_end_ = engine_.sent() + 1;
    responses_due_ = true;
  } else {
    do {
      Frame* frame = claim_frame();
      if (frame == nullptr || !load_piece(request, *frame)) {
        return false;
      }
      send_frame(request, *frame);
    } while (offset_ != request.length);
  }
  finish_in_ring(request);
  if (request.length != 0 || request.opcode() != SendOpcode::write_with_immediate) {
    barrier_end_ = ring_end_;
  }
  return true;
}

inline bool Requester::start(const Request& request) {
  if (route_ == Route::undecided) {
    route_ = traits(request.opcode()).is_send() ? Route::ring : choose_route(request);
  }
  if (route_ == Route::undecided ||
      !(route_ == Route::ring ? send_through_ring(request) : run_directly(request))) {
    return false;
  }
  route_ = Route::undecided;
  offset_ = 0;
  extra_flags_ = 0;
  return true;
}

void Requester::start_requests() {
  hold_ = Hold::none;
  const auto finds_receive = [this] {
    const std::uint32_t posted = wire_.theirs.receives_posted.load(std::memory_order_relaxed);
    return static_cast<std::int32_t>(posted - receives_used_) > 0;
  };
  // A peer that has been reset is back with another link, which can take only what has not left.
  while (const Request* request =
             wire_.peer_memory.peer_is_running() ? engine_.next_request(finds_receive) : nullptr) {
    if (!start(*request)) {
      break;
    }
  }
  if (std::exchange(has_news_for_application_, false)) {
    wire_.doorbell.ring(Waker::Kind::message, message_end_);
  }
  // The rest of a message that fills the ring is nothing to wake the application for.
  if (std::exchange(has_news_for_device_, false) ||
      (hold_ == Hold::ring_full && requests_.produced() != message_end_)) {
    wire_.doorbell.ring(Doorbell::frames);
  }
}

// A peer that polls answers in less time than the copy that waits for it will take, and in far less than the
// shorter tick costs.
bool Requester::receipt_comes_at_once() const noexcept {
  const std::chrono::nanoseconds copy_time(engine_.request(engine_.sent()).length /
                                           tuning::quick_bytes_per_nanosecond);
  const Deadline end = Clock::now() + std::min<Clock::duration>(copy_time, tuning::longest_wait_for_receipt);
  while (wire_.theirs.request_receipt.frames.load(std::memory_order_relaxed) != requests_.produced()) {
    if (wire_.is_own_peer() || !wire_.doorbell.peer_is_polled() || Clock::now() >= end) {
      return false;
    }
  }
  return true;
}

bool Requester::transmit() {
  const Position sent_before = engine_.sent();
  const std::uint32_t offset_before = offset_;
  const bool was_held = hold_ == Hold::earlier_requests;
  start_requests();
  if (hold_ == Hold::earlier_requests && !was_held && receipt_comes_at_once()) [[unlikely]] {
    start_requests();
  }
  wire_.set_work_in_hand(Wire::own_requests, has_urgent_work());
  return engine_.sent() != sent_before || offset_ != offset_before;
}

void Requester::complete_through(Position end) {
  ring_is_idle_ = end == ring_end_;
  awaits_overtaken_ = awaits_overtaken_ && !ring_is_idle_;
  one_sided_due_ = one_sided_due_ && !is_within(one_sided_end_, engine_.done(), end);
  // Direct writes that overtook frames are done when those are.
  while (end != engine_.sent() && engine_.request(end).is_ahead()) {
    ++end;
  }
  engine_.complete_until(end);
}

bool Requester::take_responses() {
  std::uint32_t taken = 0;
  for (; taken < response_frames && responses_.has_frame() && engine_.is_ready(); ++taken) {
    const Frame frame = responses_.read();
    const std::span<const std::byte> bytes = responses_.bytes_of(frame);
    if (frame.position - engine_.done() >= engine_.sent() - engine_.done()) {
      throw_protocol_error("a response to no request");
    }
    const Request& request = engine_.request(frame.position);
    if (!traits(request.opcode()).has_response() || response_offset_ > request.length ||
        bytes.size() > request.length - response_offset_) {
      throw_protocol_error("a response that does not fit its request");
    }
    check_that_no_response_is_missing(frame.position);
    if (!engine_.scatter<Source::ring>(request.elements(), response_offset_, bytes)) {
      engine_.complete_until(frame.position);
      engine_.fail_request(frame.position, CompletionStatus::local_protection_error);
      return true;
    }
    responses_.pop(frame);
    response_offset_ += static_cast<std::uint32_t>(bytes.size());
    if (response_offset_ == request.length) {
      response_offset_ = 0;
      responses_due_ = frame.position + 1 != response_end_;
      complete_through(frame.position + 1);
    }
    responses_.write_receipt(0);
    wire_.doorbell.ring(Doorbell::receipts);
  }
  return taken != 0;
}

void Requester::check_that_no_response_is_missing(Position end) const {
  for (Position position = engine_.done(); responses_due_ && position != end; ++position) {
    if (traits(engine_.request(position).opcode()).has_response()) {
      throw_protocol_error("word of a later request before the response to a read or atomic");
    }
  }
}

bool Requester::collect() {
  if (ring_is_idle_) {
    return false;
  }
  // The receipt is read first: the responses to all that it covers are then in the ring, and are taken below.
  const Receipt& receipt = wire_.theirs.request_receipt;
  const std::uint32_t frames = receipt.frames.load(std::memory_order_acquire);
  const Position end = receipt.requests.load(std::memory_order_acquire);
  after_acquire(&receipt);
  const bool responded = responses_due_ && take_responses();
  if (frames == receipt_seen_ && !responded) {
    return false;
  }
  receipt_seen_ = frames;
  stall_at_ = {};
  chooser_.note_ring_served();
  if (!ring_is_idle_ && end != engine_.done() && is_within(end, engine_.done(), engine_.sent())) {
    check_that_no_response_is_missing(end);
    complete_through(end);
  }
  return true;
}

bool Requester::advance() {
  bool moved = collect();
  if (is_held_up()) {
    moved = transmit() || moved;
  }
  wire_.set_work_in_hand(Wire::own_requests, has_urgent_work());
  if (!moved) {
    count_idle_poll();
  }
  return moved;
}

Clock::duration Requester::stall_threshold() const noexcept {
  const bool is_one_sided =
      one_sided_due_ || (is_held_up() && !traits(engine_.request(engine_.sent()).opcode()).uses_receive);
  const std::uint32_t piece = std::min(engine_.request(engine_.done()).length, tuning::largest_direct_piece);
  // A device thread that has been woken already takes a while to come.
  return (is_one_sided && wire_.doorbell.peer_is_polled() ? tuning::stall_of_one_sided
                                                          : tuning::stall_of_message) +
         std::chrono::nanoseconds(piece / tuning::slow_bytes_per_nanosecond);
}

void Requester::check_for_stall() {
  if (stall_at_ == Deadline::max() || !has_frames_waiting()) {
    return;
  }
  if (const Deadline now = Clock::now(); stall_at_ == Deadline()) {
    stall_at_ = now + stall_threshold();
  } else if (now >= stall_at_) {
    stall_at_ = take_back() ? Deadline() : Deadline::max();
    if (stall_at_ == Deadline::max()) {
      wire_.doorbell.report_stall();
    }
  }
}

void Requester::report_what_waits() {
  collect();
  if (has_frames_waiting() && engine_.is_ready()) {
    take_back();
  }
  if (has_frames_waiting() && (!test_settings().lease_is_endless || wire_.doorbell.peer_is_polled())) {
    wire_.doorbell.report_stall();
  }
}

bool Requester::has_work() const noexcept {
  if (!is_waiting()) {
    return false;
  }
  return hold_ == Hold::own_turn_over || (hold_ == Hold::ring_full && requests_.may_have_room()) ||
         (responses_due_ && responses_.has_frame()) ||
         (!ring_is_idle_ &&
          wire_.theirs.request_receipt.frames.load(std::memory_order_acquire) != receipt_seen_);
}

void Requester::take_refusal(Position position, CompletionStatus status) {
  collect();
  if (!engine_.is_ready()) {
    return;
  }
  if (!is_within(position, engine_.done(), engine_.sent()) || position == engine_.posted()) {
    throw_protocol_error("a refusal of no request");
  }
  check_that_no_response_is_missing(position);
  engine_.complete_until(position);
  engine_.fail_request(position, status);
}

}  // namespace verbena::software::shm
