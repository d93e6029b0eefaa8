// The requester's ways around the ring: a mapping of the peer's arena, and the kernel.

#include "provider/software/shm/requester.hpp"

namespace verbena::software::shm {
namespace {

using detail::SendOpcode;

std::optional<std::uint64_t> apply_under(const base::Permit& permit, std::uint64_t& target,
                                         const Request& request) noexcept {
  if (request.opcode() == SendOpcode::compare_swap) {
    return permit.compare_and_swap(target, request.compare_or_add(), request.swap());
  }
  std::optional<std::uint64_t> found = std::atomic_ref(target).load(std::memory_order_relaxed);
  for (std::optional<std::uint64_t> guess; found && found != guess;) {
    guess = found;
    found = permit.compare_and_swap(target, *guess, *guess + request.compare_or_add());
  }
  return found;
}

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
  if (request.length == 0 || (request.opcode() == SendOpcode::write_with_immediate &&
                              request.length <= tuning::largest_framed_write)) {
    return Route::ring;
  }
  if (grant_for(request) == nullptr) {
    extra_flags_ = Frame::wants_invitation;
    // A backlog is worth waking the peer for. Both cores then copy.
    const bool has_backlog =
        engine_.posted() - engine_.sent() >= tuning::shortest_stream_of_copies && !chooser_.distrusts_ring();
    if (!is_plain_transfer(request.opcode()) || chooser_.prefers_ring() || has_backlog) {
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

// A source that is not plain has to go another way, as does one whose key has gone.
bool Requester::write_under(const base::Permit& permit, const Request& request,
                            std::span<std::byte> target) const noexcept {
  std::array<std::byte, base::word_size> bytes{};
  const std::span word = std::span(bytes).first(base::last_word_size(target.data(), target.size()));
  const auto body = static_cast<std::uint32_t>(target.size() - word.size());
  std::byte* next = target.data();
  const auto copy = [&](std::span<const std::byte> piece, const Registration& source) {
    return source.is_plain() &&
           permit.copy(std::exchange(next, next + piece.size()), piece, Source::anywhere);
  };
  return engine_.for_each_source(request, offset_, body, copy) &&
         engine_.gather(request, offset_ + body, word) && permit.store(target.data() + body, word);
}

bool Requester::change_lent(const Request& request, const Grant& grant, std::uint32_t size) noexcept {
  std::byte* const target = grant.registration.at(request.remote_address + offset_);
  if (!detail::is_atomic(request.opcode())) {
    return wire_.peer_memory.change_lent(grant.block, [&](const base::Permit& permit) {
      return write_under(permit, request, {target, size});
    });
  }
  std::optional<std::uint64_t> old;
  const auto apply = [&](const base::Permit& permit) {
    return (old = apply_under(permit, *reinterpret_cast<std::uint64_t*>(target), request)).has_value();
  };
  if (!wire_.peer_memory.change_lent(grant.block, apply)) {
    return false;
  }
  const bool keys_fit = engine_.scatter(request.elements(), 0, std::as_bytes(std::span(&*old, 1)));
  if (!keys_fit) {
    engine_.fail_request(engine_.sent(), CompletionStatus::local_protection_error);
  }
  return keys_fit;
}

/// Returns false if the block has gone, or the request has failed.
inline bool Requester::copy_by_mapping(const Request& request, std::uint32_t size) noexcept {
  const Grant* grant = grant_for(request);
  if (grant != nullptr && grant->block.is_lent && request.opcode() != SendOpcode::read) [[unlikely]] {
    return change_lent(request, *grant, size);
  }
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
  bool is_plain = true;
  const auto list = [&](std::span<const std::byte> piece, const Registration& registration) {
    is_plain = is_plain && registration.is_plain();
    pieces[count++] = {.iov_base = const_cast<std::byte*>(piece.data()), .iov_len = piece.size()};
    return registration.can_touch(piece, reads);
  };
  const bool is_listed =
      reads ? engine_.keys().for_each_piece(request.elements(), offset, size, Access::local_write, list)
            : engine_.for_each_source(request, offset, size, list);
  if (is_listed && reads && count == 1 && is_plain &&
      wire_.cross_memory.read_short(request.remote_key, request.remote_address + offset,
                                    {static_cast<std::byte*>(pieces[0].iov_base), size})) {
    return true;
  }
  // The kernel copies each element by itself. So a word that has to move whole, but lies in several elements,
  // goes by way of this one: the only word of a read, or the last of a write.
  alignas(base::word_size) std::array<std::byte, base::word_size> storage{};
  const std::span word = std::span(storage).first(std::min<std::size_t>(size, storage.size()));
  const iovec whole{.iov_base = word.data(), .iov_len = word.size()};
  const bool is_split = is_listed && count > 1 && pieces[count - 1].iov_len < word.size();
  if (is_split && reads && size == word.size()) {
    return wire_.cross_memory.copy(Access::remote_read, request.remote_key, request.remote_address + offset,
                                   {&whole, 1}, size) &&
           engine_.scatter(request.elements(), offset, word);
  }
  if (is_split && !reads) {
    if (!engine_.gather(request, offset + size - static_cast<std::uint32_t>(word.size()), word)) {
      return false;
    }
    std::size_t left = word.size();
    for (; count != 0 && pieces[count - 1].iov_len <= left; --count) {
      left -= pieces[count - 1].iov_len;
    }
    if (count != 0) {
      pieces[count - 1].iov_len -= left;
    }
    pieces[count++] = whole;
  }
  return is_listed &&
         wire_.cross_memory.copy(traits(request.opcode()).remote_access, request.remote_key,
                                 request.remote_address + offset, std::span(pieces).first(count), size);
}

bool Requester::run_directly(const Request& request) {
  for (std::uint32_t copied = 0; offset_ != request.length;) {
    if (copied >= tuning::direct_bytes_per_turn) {
      hold_ = Hold::own_turn_over;
      return false;
    }
    const std::uint32_t size = next_piece(request.length - offset_, tuning::largest_direct_piece);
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
  wire_.count_packets_for_peer(request.length);
  engine_.mark_sent(request);
  if (ring_is_idle_) {
    engine_.complete_until(engine_.sent());
  } else {
    engine_.mark_ahead();
    awaits_overtaken_ |= request.is(SendFlags::signaled);
  }
  return true;
}

}  // namespace verbena::software::shm
