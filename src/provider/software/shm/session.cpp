#include "provider/software/shm/session.hpp"

namespace verbena::software::shm {
namespace {

CompletionStatus checked_refusal(std::uint32_t value) {
  for (const CompletionStatus status :
       {CompletionStatus::local_protection_error, CompletionStatus::remote_invalid_request,
        CompletionStatus::remote_access_error, CompletionStatus::remote_operation_error,
        CompletionStatus::receiver_not_ready}) {
    if (value == static_cast<std::uint32_t>(status)) {
      return status;
    }
  }
  throw_nonsense("a refusal for an unknown reason");
}

}  // namespace

Session::Session(std::shared_ptr<const base::Mapping> segment, const base::Descriptor& socket,
                 const Terms& terms, Engine& engine, LinkHost& host) noexcept
    : segment_(std::move(segment)),
      socket_(socket),
      wire_(*reinterpret_cast<Segment*>(segment_->bytes().data()), terms.role, socket, terms.both_can_fence,
            engine, host),
      requester_(wire_, terms.peer_shares_receives),
      responder_(wire_, terms.receiver_not_ready_retries) {
  engine.set_flush_guard(this);
}

void Session::collect() {
  if (wire_.engine.is_ready()) {
    requester_.collect();
  }
}

std::uint32_t Session::receiver_not_ready() const noexcept {
  return wire_.theirs.receiver_not_ready.load(std::memory_order_relaxed);
}

void Session::fail_what_is_outstanding() {
  collect();
  if (Engine& engine = wire_.engine; peer_state_ == EndState::failed && engine.done() != engine.posted()) {
    engine.fail_request(engine.done(), CompletionStatus::retry_exceeded, "the peer's queue pair has failed");
  }
}

bool Session::take_news() {
  if (!has_news()) {
    return false;
  }
  // In the reverse of the order in which the peer writes, so that a state comes with all that led to it.
  const Status& status = wire_.theirs.status;
  edition_seen_ = status.edition.load(std::memory_order_acquire);
  after_acquire(&status);
  peer_state_ = std::max(peer_state_, std::min(status.state.load(), EndState::closed));
  if (const std::uint32_t refusal = status.refusal.load(std::memory_order_acquire);
      refusal != 0 && wire_.engine.is_ready()) {
    // The frames that the peer sent before it refused ours come first, as they would on a wire.
    drain_requests();
    requester_.take_refusal(status.refused_position.load(std::memory_order_relaxed),
                            checked_refusal(refusal));
  }
  if (const std::uint32_t sent = status.messages_sent.load(std::memory_order_relaxed);
      std::exchange(messages_seen_, sent) != sent) {
    wire_.wake_by(Clock::now());
  }
  if (peer_state_ != EndState::running) {
    drain_requests();
    fail_what_is_outstanding();
  }
  return true;
}

void Session::drain_requests() {
  for (std::uint32_t turn = 0; turn < request_frames && wire_.engine.is_ready() && responder_.has_work();
       ++turn) {
    responder_.progress();
  }
}

void Session::drain() {
  take_news();
  drain_requests();
  collect();
}

bool Session::arm() {
  const bool ready = wire_.engine.is_ready();
  responder_.write_receipt();
  const bool wants_receipts = ready && (requester_.is_waiting() || responder_.is_waiting_for_room());
  wire_.doorbell.arm(Doorbell::frames | (wants_receipts ? Doorbell::receipts : 0));
  return !has_news() && !(ready && (responder_.has_work() || requester_.has_work()));
}

void Session::trim() noexcept {
  requester_.trim();
  responder_.trim();
}

void Session::count_messages(std::uint32_t sent) noexcept {
  if (sent != 0) {
    wire_.mine.status.messages_sent.fetch_add(sent, std::memory_order_relaxed);
    wire_.announce_status();
  }
}

void Session::take(const Offer& offer, const base::Descriptor& file) {
  if_memory_allows([&] {
    if (wire_.peer_memory.take_offer(offer, file)) {
      count_messages(send_message(socket_, Mapped{.arena = offer.arena}) == 0 ? 1 : 0);
    }
  });
}

void Session::take(const Mapped& mapped) {
  if_memory_allows([&] { wire_.offers.note_mapped(mapped.arena); });
}

void Session::on_timer() {
  wire_.timer = Deadline::max();
  if (wire_.engine.is_ready()) {
    // The marker keeps the segment mapped for whoever is reading it, and expires with this link.
    count_messages(wire_.offers.send(socket_, wire_.engine.keys(), {segment_, &wire_.theirs.copies}));
    responder_.check_patience();
  }
}

void Session::stop(EndState state) noexcept {
  if (state <= stopped_as_) {
    return;
  }
  stopped_as_ = state;
  responder_.write_receipt();
  wire_.mine.status.state.store(state);
  copies_at_stop_ = wire_.theirs.copies.load();  // See PeerMemory::copy().
  wire_.announce_status();
}

}  // namespace verbena::software::shm
