// The requester's shortcuts, for the requests that latency depends on. They do what the queue would have
// done.

#include "provider/software/shm/requester.hpp"

namespace verbena::software::shm {

/// Small sends and small writes with immediate go from the caller's memory into their frames.
[[gnu::noinline]] Link::Shortcut Requester::frame_at_once(const detail::SendWr* chain,
                                                          std::uint32_t room) noexcept {
  Engine& engine = engine_;
  std::uint32_t count = 0;
  for (; chain != nullptr && count != room; chain = chain->next, ++count) {
    if (!uses_receive(chain->opcode) || chain->element_count != 1 ||
        chain->elements->length > Frame::embedded_bytes || !engine.may_take_shortcut(*chain)) {
      break;
    }
    Frame* const frame = requests_.claim();
    if (frame == nullptr) {
      break;
    }
    const std::uint32_t length = chain->elements->length;
    const SendFlags flags = engine.flags_of(*chain);
    copy_bytes(frame->bytes.data(), to_pointer(chain->elements->address), length);
    frame->opcode = static_cast<std::uint8_t>(chain->opcode);
    frame->flags = Frame::flags_from(flags);
    frame->carriage = Carriage::embedded;
    frame->embedded_size = static_cast<std::uint8_t>(length);
    frame->position = engine.sent();
    frame->length = length;
    frame->immediate = chain->immediate;
    frame->key = chain->rdma.key;
    frame->address = chain->remote_address;
    requests_.publish(*frame);
    engine.note_sent(*chain, length, flags);
  }
  if (count != 0) {
    barrier_end_ = ring_end_ = engine.sent();
    ring_is_idle_ = false;
    nudged_ = false;
    latest_uses_receive_ = true;
    receives_used_ += count;
    wire_.doorbell.ring(Doorbell::frames);
  }
  return {.rest = chain, .count = count};
}

/// Writes, reads and atomics on granted memory, with nothing outstanding, are done when they return.
[[gnu::noinline]] Link::Shortcut Requester::copy_at_once(const detail::SendWr* chain,
                                                         std::uint32_t room) noexcept {
  constexpr std::uint32_t largest = 64 * 1024;  // Beyond this the queue's cost does not show.
  Engine& engine = engine_;
  PeerMemory& memory = wire_.peer_memory;
  std::uint32_t count = 0;
  for (; chain != nullptr && count != room && engine.is_ready(); chain = chain->next, ++count) {
    const detail::SendOpcode opcode = chain->opcode;
    if (uses_receive(opcode) || chain->element_count != 1 || !engine.may_take_shortcut(*chain)) {
      break;
    }
    const bool atomic = detail::is_atomic(opcode);
    const std::uint32_t length = chain->elements->length;
    const Grant* grant =
        memory.find(opcode, atomic ? chain->atomic.key : chain->rdma.key, chain->remote_address, length);
    if (grant == nullptr || length > largest) {
      break;
    }
    const bool intact = memory.copy(grant->block, opcode == detail::SendOpcode::read, [&] {
      std::byte* const local = to_pointer(chain->elements->address);
      std::byte* const remote = grant->at(chain->remote_address);
      if (atomic) {
        const std::uint64_t old =
            apply_atomic(remote, opcode, chain->atomic.compare_or_add, chain->atomic.swap);
        std::memcpy(local, &old, sizeof old);
      } else {
        const bool reads = opcode == detail::SendOpcode::read;
        copy_bytes(reads ? local : remote, reads ? remote : local, length);
      }
    });
    if (!intact) [[unlikely]] {
      break;
    }
    engine.note_done(*chain, length, engine.flags_of(*chain));
  }
  return {.rest = chain, .count = count};
}

Link::Shortcut Requester::take_shortcut(const detail::SendWr* chain) noexcept {
  if (uses_receive(chain->opcode)) {
    return frame_at_once(chain, engine_.shortcut_room());
  }
  return ring_is_idle_ ? copy_at_once(chain, engine_.shortcut_room()) : Link::Shortcut{.rest = chain};
}

}  // namespace verbena::software::shm
