// The requester's shortcuts, for the requests that latency and rate depend on. They do what the queue would
// have done. Each is a template, so that the compiler drops the tests and the loop that a kind has no use
// for.

#include "provider/software/queue_pair/send_run.hpp"
#include "provider/software/shm/requester.hpp"

namespace verbena::software::shm {

using detail::SendOpcode;

/// Whether the message is better off in the bulk bytes than on the queue's ways, which spare a copy.
inline bool Requester::suits_bulk(const detail::SendWr& request) const noexcept {
  const detail::Sge& element = *request.elements;
  if (request.opcode == SendOpcode::write) {
    return true;
  }
  if (!traits(request.opcode).is_send()) {
    return element.length <= tuning::largest_framed_write;
  }
  const Registration* source =
      element.length >= tuning::smallest_pull ? engine_.keys().find(element.key) : nullptr;
  return source == nullptr || source->allocation == nullptr;
}

template <SendOpcode opcode>
[[gnu::always_inline]] inline void Requester::announce_frames(std::uint32_t first,
                                                              std::uint32_t count) noexcept {
  if constexpr (opcode == SendOpcode::write) {
    one_sided_end_ = ring_end_;
    one_sided_due_ = true;
    wire_.set_work_in_hand(Wire::own_requests, true);
    wire_.doorbell.ring(Doorbell::frames);
  } else {
    receives_used_ += count;
    wire_.doorbell.ring(Waker::Kind::message, message_end_ = first + count);
  }
}

/// Sends and writes that need one frame each go from the caller's memory into the ring.
template <SendOpcode opcode, Payload payload, Run extent>
[[gnu::noinline]] const detail::SendWr* Requester::frame_at_once(const detail::SendWr* chain) noexcept {
  constexpr std::uint8_t extra_flags = opcode == SendOpcode::write ? Frame::wants_invitation : 0;
  constexpr std::uint32_t frames_prefetched =
      extent == Run::one ? tuning::frames_prefetched_singly : tuning::frames_prefetched_in_chain;
  SendRun run(engine_);
  if (run.room() == 0 || requests_.room() == 0) [[unlikely]] {
    return chain;
  }
  const std::uint32_t room = extent == Run::one ? 1 : std::min(run.room(), requests_.room());
  const std::uint32_t first = requests_.produced();
  const std::uint32_t first_key = chain->rdma.key;  // Writes with another may have a better way.
  // A stream would otherwise wait for each line in turn. In a dialogue the peer would miss the line.
  const bool prefetches = first - heard_at_ >= tuning::longest_burst;
  while (const std::byte* source = run.admit<opcode>(*chain)) {
    const detail::SendWr& request = *chain;
    const std::uint32_t number = first + run.count();
    const std::uint32_t length = request.elements->length;
    const SendFlags flags = run.flags_of(request);
    Frame& frame = requests_.at(number);
    if ((payload == Payload::bulk && !suits_bulk(request)) ||
        (opcode == SendOpcode::write && request.rdma.key != first_key) ||
        !requests_.load_whole<payload>(frame, {source, length})) [[unlikely]] {
      break;
    }
    frame.opcode = static_cast<std::uint8_t>(opcode);
    frame.payload = payload;
    frame.flags = Frame::flags_from(flags) | extra_flags;
    frame.position = run.position();
    frame.length = length;
    if constexpr (opcode != SendOpcode::send) {
      frame.immediate = request.immediate;
      frame.key = request.rdma.key;
      frame.address = request.remote_address;
    }
    mark_ready(frame, number);
    run.note_sent(request.id, opcode, length, flags);
    if (prefetches || run.count() > tuning::longest_burst) {
      base::prefetch_for_writing(&requests_.at(number + frames_prefetched));
      if constexpr (payload == Payload::bulk) {
        requests_.prefetch_bulk(length, tuning::bulk_prefetch_distance);
      }
    }
    chain = extent == Run::one ? nullptr : request.next;
    if (chain == nullptr || run.count() == room) {
      break;
    }
  }
  if (run.count() != 0) [[likely]] {
    run.finish();
    requests_.advance(run.count());
    barrier_end_ = ring_end_ = run.position();
    ring_is_idle_ = false;
    announce_frames<opcode>(first, run.count());
  }
  return chain;
}

template <SendOpcode opcode>
[[gnu::always_inline]] inline const detail::SendWr* Requester::frame_at_once(
    const detail::SendWr* chain) noexcept {
  if (chain->element_count != 1 || chain->elements->length > Frame::embedded_bytes) {
    return chain->next == nullptr ? frame_at_once<opcode, Payload::bulk, Run::one>(chain)
                                  : frame_at_once<opcode, Payload::bulk, Run::many>(chain);
  }
  return chain->next == nullptr ? frame_at_once<opcode, Payload::embedded, Run::one>(chain)
                                : frame_at_once<opcode, Payload::embedded, Run::many>(chain);
}

template <SendOpcode opcode>
[[gnu::always_inline]] inline bool Requester::copy_by_mapping(const Grant& grant,
                                                              const detail::SendWr& request,
                                                              std::span<std::byte> local) noexcept {
  std::byte* const remote = grant.registration.at(request.remote_address);
  return wire_.peer_memory.copy(grant.block, opcode == SendOpcode::read, [&] {
    if constexpr (detail::is_atomic(opcode)) {
      const std::uint64_t old =
          apply_atomic(remote, opcode, request.atomic.compare_or_add, request.atomic.swap);
      std::memcpy(local.data(), &old, sizeof old);
    } else if constexpr (opcode == SendOpcode::read) {
      copy_bytes(local.data(), remote, local.size());
    } else {
      copy_in_order(remote, local.data(), local.size());
    }
  });
}

[[gnu::noinline]] bool Requester::copy_by_kernel(const detail::SendWr& request,
                                                 std::span<std::byte> local) noexcept {
  const iovec piece{.iov_base = local.data(), .iov_len = local.size()};
  const auto length = static_cast<std::uint32_t>(local.size());
  if (chooser_.prefers_ring() ||
      !suits_kernel(request.opcode, request.rdma.key, request.remote_address, length)) {
    return false;
  }
  const bool is_read = request.opcode == SendOpcode::read &&
                       wire_.cross_memory.read_short(request.rdma.key, request.remote_address, local);
  if (!is_read && !wire_.cross_memory.copy(traits(request.opcode).remote_access, request.rdma.key,
                                           request.remote_address, {&piece, 1}, length)) {
    return false;
  }
  chooser_.note_kernel_copy(length);
  return true;
}

/// A write, read or atomic that needs no ring, with nothing outstanding, is done when this returns.
template <SendOpcode opcode>
[[gnu::noinline]] const detail::SendWr* Requester::copy_at_once(const detail::SendWr* request) noexcept {
  SendRun run(engine_);
  std::byte* const local = run.admit<opcode>(*request);
  if (!ring_is_idle_ || run.room() == 0 || local == nullptr) [[unlikely]] {
    return request;
  }
  const std::uint32_t length = request->elements->length;
  const std::uint32_t key = detail::is_atomic(opcode) ? request->atomic.key : request->rdma.key;
  const Grant* grant = wire_.peer_memory.find(opcode, key, request->remote_address, length);
  if (length > tuning::largest_copy_at_once) [[unlikely]] {
    return request;
  }
  if (grant == nullptr) {
    if (detail::is_atomic(opcode) || length == 0 || !copy_by_kernel(*request, {local, length})) {
      return request;
    }
  } else if ((opcode != SendOpcode::read && grant->block.is_lent) ||
             !copy_by_mapping<opcode>(*grant, *request, {local, length})) [[unlikely]] {
    return request;
  }
  wire_.count_packets_for_peer(length);
  run.finish_with_success(request->id, opcode, length, run.flags_of(*request));
  return request->next;
}

const detail::SendWr* Requester::write_at_once(const detail::SendWr* chain) noexcept {
  return chooser_.prefers_ring() && !wire_.peer_memory.has_grant(chain->rdma.key)
             ? frame_at_once<SendOpcode::write>(chain)
             : copy_at_once<SendOpcode::write>(chain);
}

bool Requester::progress(PollArray& array) {
  if (has_urgent_work() || awaits_overtaken_) [[unlikely]] {
    return progress();
  }
  if (!engine_.owes_completion()) {
    return false;
  }
  const Receipt& receipt = wire_.theirs.request_receipt;
  const std::uint32_t frames = receipt.frames.load(std::memory_order_acquire);
  if (frames == receipt_seen_) {
    count_idle_poll();
    return false;
  }
  after_acquire(&receipt);
  if (frames != requests_.produced() || !engine_.complete_all_into(array)) {
    return advance();
  }
  receipt_seen_ = frames;
  stall_at_ = {};
  ring_is_idle_ = true;
  return true;
}

const detail::SendWr* Requester::take_shortcut(const detail::SendWr* chain) noexcept {
  if (chain->opcode == SendOpcode::send) [[likely]] {
    return frame_at_once<SendOpcode::send>(chain);
  }
  switch (chain->opcode) {
    case SendOpcode::send_with_immediate:
      return frame_at_once<SendOpcode::send_with_immediate>(chain);
    case SendOpcode::write_with_immediate:
      return frame_at_once<SendOpcode::write_with_immediate>(chain);
    case SendOpcode::write:
      return write_at_once(chain);
    case SendOpcode::read:
      return copy_at_once<SendOpcode::read>(chain);
    case SendOpcode::compare_swap:
      return copy_at_once<SendOpcode::compare_swap>(chain);
    default:
      return copy_at_once<SendOpcode::fetch_add>(chain);
  }
}

}  // namespace verbena::software::shm
