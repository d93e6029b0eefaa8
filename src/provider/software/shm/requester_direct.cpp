// The requester's ways around the ring: a mapping of the peer's arena, and the kernel.

#include "base/scope_exit.hpp"
#include "provider/software/shm/requester.hpp"

namespace verbena::software::shm {
namespace {

using detail::SendOpcode;

/// Up to this size, a second copy costs less than waiting for the sends in front.
constexpr std::uint32_t largest_queued_copy = 4096;
/// How much one call copies directly, before it lets go of the queue pair's lock.
constexpr std::uint32_t direct_bytes_per_turn = 8 * largest_direct_piece;

}  // namespace

bool Requester::may_overtake(const Request& request) noexcept {
  // A write may pass immediate data that carries no bytes and is sure of a receive: that cannot fail, and
  // nothing can tell the order. This is what lets a stream of writes with immediate run without pauses.
  if (traits(request.opcode()).has_response() ||
      wire_.theirs.status.claims_one_by_one.load(std::memory_order_relaxed) ||
      is_within(barrier_end_ - 1, engine_.done(), engine_.sent() - 1)) {
    return false;
  }
  // The count is read again only when our copy runs out, or is so old that it has wrapped.
  constexpr std::uint32_t most_plausible = 1U << 20U;
  if (receives_known_ - receives_used_ > most_plausible) {
    receives_known_ = wire_.theirs.receives_posted.load(std::memory_order_relaxed);
  }
  return receives_known_ - receives_used_ <= most_plausible;
}

bool Requester::suits_kernel(SendOpcode opcode, std::uint32_t key, std::uint64_t address,
                             std::uint32_t length) noexcept {
  // Allocated memory is better off with an invitation, which only a frame can ask for.
  const CrossMemory::Region* const region =
      wire_.cross_memory.find(traits(opcode).remote_access, key, address, length);
  return region != nullptr && engine_.takes_any_length() &&
         (!region->is_allocated || chooser_.distrusts_ring());
}

Requester::Route Requester::choose_route(const Request& request) {
  if (request.length == 0 ||
      (request.opcode() == SendOpcode::write_with_immediate && request.length <= largest_framed_write)) {
    return Route::ring;
  }
  if (grant_for(request) == nullptr) {
    extra_flags_ = Frame::wants_invitation;
    // A gate lets requests go in bursts, and a burst of short ones is worth waking the peer for.
    const bool is_in_burst = engine_.is_observed() && request.length <= largest_queued_copy &&
                             engine_.posted() - engine_.sent() >= tuning::shortest_stream_of_copies;
    if (!is_plain_transfer(request.opcode()) || chooser_.prefers_ring() || is_in_burst) {
      return Route::ring;
    }
    collect();
    if (!engine_.is_ready()) {
      return Route::undecided;
    }
    return ring_is_idle_ &&
                   suits_kernel(request.opcode(), request.remote_key, request.remote_address, request.length)
               ? Route::kernel
               : Route::ring;
  }
  if (ring_is_idle_ || may_overtake(request)) {
    return Route::mapping;
  }
  collect();
  if (!engine_.is_ready()) {
    return Route::undecided;
  }
  if (ring_is_idle_ || may_overtake(request)) {
    return Route::mapping;
  }
  if (latest_uses_receive_ && request.length <= largest_queued_copy) {
    return Route::ring;
  }
  hold_ = Hold::earlier_requests;
  return Route::undecided;
}

// Engine::next_request() has checked the local keys under this same hold of the lock, but one may have been
// unpublished since.
inline bool Requester::copy_directly(const Request& request, std::byte* target, std::uint32_t size) noexcept {
  if (detail::is_atomic(request.opcode())) {
    const std::uint64_t old =
        apply_atomic(target, request.opcode(), request.compare_or_add(), request.swap());
    return engine_.scatter(request.elements(), 0, std::as_bytes(std::span(&old, 1)));
  }
  if (request.opcode() != SendOpcode::read) {
    return engine_.gather_in_order(request, offset_, {target, size});
  }
  std::array<std::byte, base::word_size> word{};  // Read at once, though it may go to several elements.
  if (size == word.size()) {
    target = static_cast<std::byte*>(std::memcpy(word.data(), target, word.size()));
  }
  return engine_.scatter(request.elements(), offset_, {target, size});
}

/// Returns false if the block has gone, or the request has failed.
inline bool Requester::copy_by_mapping(const Request& request, std::uint32_t size) noexcept {
  const Grant* grant = grant_for(request);
  bool keys_fit = true;
  const bool intact =
      grant != nullptr && wire_.peer_memory.copy(grant->block, request.opcode() == SendOpcode::read, [&] {
        keys_fit = copy_directly(request, grant->registration.at(request.remote_address + offset_), size);
      });
  if (!keys_fit) [[unlikely]] {
    engine_.fail_request(engine_.sent(), CompletionStatus::local_protection_error);
  }
  return intact && keys_fit;
}

bool Requester::copy_by_kernel(const Request& request, std::uint32_t offset, std::uint32_t size) noexcept {
  static_assert(CrossMemory::most_pieces >= max_elements);
  std::array<iovec, max_elements> pieces;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::size_t count = 0;
  const bool reads = request.opcode() == SendOpcode::read;
  const auto list = [&](std::span<const std::byte> piece, const Registration& registration) {
    pieces[count++] = {.iov_base = const_cast<std::byte*>(piece.data()), .iov_len = piece.size()};
    return registration.can_touch(piece, reads);
  };
  const bool is_listed =
      reads ? engine_.keys().for_each_piece(request.elements(), offset, size, Access::local_write, list)
            : engine_.for_each_source(request, offset, size, list);
  return is_listed &&
         wire_.cross_memory.copy(traits(request.opcode()).remote_access, request.remote_key,
                                 request.remote_address + offset, std::span(pieces).first(count), size);
}

bool Requester::run_directly(const Request& request) {
  for (std::uint32_t copied = 0; offset_ != request.length;) {
    if (copied >= direct_bytes_per_turn) {
      hold_ = Hold::own_turn_over;
      return false;
    }
    const std::uint32_t size = next_piece(request.length - offset_, largest_direct_piece);
    if (!(route_ == Route::kernel ? copy_by_kernel(request, offset_, size) : copy_by_mapping(request, size)))
        [[unlikely]] {
      if (!engine_.is_ready() || !wire_.peer_memory.peer_is_running()) {
        return false;  // The peer's status says how the request ends, unless it has.
      }
      // Start again through the ring, and so hear from the peer what has become of the key.
      offset_ = 0;
      route_ = Route::ring;
      return send_through_ring(request);
    }
    offset_ += size;
    copied += size;
  }
  if (request.opcode() == SendOpcode::write_with_immediate) {
    Frame* frame = claim_frame();
    if (frame == nullptr) {
      return false;
    }
    frame->payload = Payload::placed;
    send_frame(request, *frame);
    finish_in_ring(request);
    return true;
  }
  if (route_ == Route::kernel) {
    chooser_.note_kernel_copy(request.length);
  }
  engine_.mark_sent(request);
  if (ring_is_idle_) {
    engine_.complete_until(engine_.sent());
  } else {
    engine_.mark_ahead();
    awaits_overtaken_ |= request.is(SendFlags::signaled);
  }
  return true;
}

bool Requester::carry_out_for_peer(const Frame& frame) {
  const SendOpcode opcode{frame.opcode};
  const bool is_outstanding =
      is_within(frame.position, engine_.done(), engine_.sent()) && frame.position != engine_.posted();
  if (!is_plain_transfer(opcode) || !is_outstanding || engine_.request(frame.position).opcode() != opcode ||
      wire_.cross_memory.find(traits(opcode).remote_access, frame.key, frame.address, frame.length) ==
          nullptr) {
    return false;
  }
  if (opcode == SendOpcode::write) {
    const std::span<const std::byte> bytes = requests_.bytes_of(frame);
    const std::uint32_t offset = frame.offset_of(bytes.size());
    const iovec piece{.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
    if (!wire_.cross_memory.copy(Access::remote_write, frame.key, frame.address + offset, {&piece, 1},
                                 bytes.size())) {
      return false;
    }
    if (offset + bytes.size() != frame.length) {
      return true;
    }
  } else {
    const Request& request = engine_.request(frame.position);
    for (std::uint32_t offset = 0, size = 0; offset != request.length; offset += size) {
      size = next_piece(request.length - offset, largest_direct_piece);
      if (!copy_by_kernel(request, offset, size)) {
        return false;
      }
    }
    response_offset_ = 0;
    responses_due_ = frame.position + 1 != response_end_;
  }
  if (frame.position != engine_.sent()) {
    wire_.count_served_for_peer();
    complete_through(frame.position + 1);
  }
  return true;
}

/// Does the reads and writes at the head of the ring, which the peer has left waiting. Returns whether there
/// were any.
bool Requester::take_back() {
  Turnstile& turnstile = wire_.theirs.turnstile;
  if (!wire_.cross_memory.may_work() || !engine_.takes_any_length() || !wire_.peer_memory.peer_is_running()) {
    return false;
  }
  std::optional<Turnstile::Voided> voided = turnstile.try_to_hold();
  is_take_back_due_ = !voided;
  if (!voided) {
    // The peer is in its turn, and may yet stop before its next.
    wire_.host.wake_by(Clock::now() + tuning::pause_before_taking_back_again);
    return false;
  }
  const base::ScopeExit let_go([&] {
    turnstile.let_go(*voided);
    wire_.doorbell.ring(Doorbell::frames);
  });
  const std::uint32_t receipted = wire_.theirs.request_receipt.frames.load(std::memory_order_acquire);
  collect();
  const std::uint32_t first = voided->includes(receipted) ? voided->end : receipted;
  std::uint32_t next = first;
  while (requests_.produced() - next - 1 < request_frames && engine_.is_ready() &&
         carry_out_for_peer(Frame(requests_.at(next)))) {
    *voided = {.are_any = true, .end = ++next};
  }
  if (next == first) {
    return false;
  }
  chooser_.note_taken_back();
  // What has found the ring full need not wait for the peer to pass over all this.
  if (next == requests_.produced() && route_ == Route::ring && is_held_up() &&
      is_plain_transfer(engine_.request(engine_.sent()).opcode())) {
    route_ = offset_ == 0 ? Route::undecided : Route::kernel;
  }
  transmit();
  return true;
}

}  // namespace verbena::software::shm
