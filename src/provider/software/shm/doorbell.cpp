#include "provider/software/shm/doorbell.hpp"

#include <utility>

namespace verbena::software::shm {
namespace {

constexpr std::uint64_t word_for(Bell::Name bell, std::uint32_t reached) noexcept {
  return bell == Bell::nobody ? 0 : (std::uint64_t{bell} << 32U) | reached;
}

}  // namespace

void Doorbell::ring_for_work(std::uint32_t work) noexcept {
  base::full_fence();
  std::uint32_t word = theirs_->work.load(std::memory_order_relaxed);
  while ((word & work) != 0) {
    if (theirs_->work.compare_exchange_weak(word, 0, std::memory_order_relaxed)) {
      line_->send(WakeUp());
      return;
    }
  }
}

void Doorbell::ring_for_completion(Waker::Kind kind, std::uint32_t end) noexcept {
  const auto index = static_cast<std::size_t>(kind);
  base::full_fence();
  std::uint64_t word = theirs_->wishes[index].load(std::memory_order_acquire);
  while (word != 0 && static_cast<std::int32_t>(end - static_cast<std::uint32_t>(word)) > 0) {
    if (!theirs_->wishes[index].compare_exchange_weak(word, 0, std::memory_order_acquire)) {
      continue;
    }
    if (const auto bell = static_cast<Bell::Name>(word >> 32U); bell == Bell::device_thread) {
      line_->send(WakeUp());
    } else if (!Bell::ring(bell, theirs_->secret.load(std::memory_order_relaxed),
                           theirs_->tokens[index].load(std::memory_order_relaxed))) {
      line_->send(WakeUp{.missed_rings = static_cast<std::uint8_t>(1U << index)});
    }
    return;
  }
}

// This end may find the work by itself before the peer's ring arrives. That ring would then make a channel's
// descriptor readable with nothing behind it, so its bell is told to expect it. Until it has come, the device
// thread stands in for any such bell, so that no second ring can be taken for it.
bool Doorbell::store_wish(Waker::Kind kind, Wish wish) noexcept {
  const auto index = static_cast<std::size_t>(kind);
  Armed& armed = armed_[index];
  std::atomic<std::uint64_t>& shared = mine_->wishes[index];
  for (std::uint64_t found = shared.load(std::memory_order_relaxed);;) {
    if (found != armed.word && armed.stale_rings != nullptr && !std::exchange(armed.awaits_ring, true)) {
      ++*armed.stale_rings;
    }
    if (armed.awaits_ring && wish.waker.stale_rings != nullptr) {
      wish.waker = {.bell = Bell::device_thread};
    }
    const std::uint64_t word = word_for(wish.waker.bell, wish.reached);
    const bool changes = word != found;
    if (changes) {
      mine_->tokens[index].store(wish.waker.token, std::memory_order_relaxed);
    }
    if (!changes ||
        shared.compare_exchange_strong(found, word, std::memory_order_release, std::memory_order_relaxed)) {
      armed.word = word;
      armed.stale_rings = armed.awaits_ring ? armed.stale_rings : wish.waker.stale_rings;
      return changes;
    }
  }
}

void Doorbell::note_ring(Waker::Kind kind) noexcept {
  Armed& armed = armed_[static_cast<std::size_t>(kind)];
  if (std::exchange(armed.awaits_ring, false)) {
    --*std::exchange(armed.stale_rings, nullptr);
  } else if (mine_->wishes[static_cast<std::size_t>(kind)].load(std::memory_order_relaxed) == 0) {
    armed = {};
  }
}

void Doorbell::note_missed_rings() noexcept {
  const unsigned missed = line_->take_missed_rings();
  for (const Waker::Kind kind : {Waker::Kind::message, Waker::Kind::completion}) {
    if ((missed >> static_cast<unsigned>(kind) & 1U) != 0) {
      note_ring(kind);
    }
  }
}

void Doorbell::arm(std::uint32_t work, const Wish& message, const Wish& completion) noexcept {
  busy_polls_ = 0;
  refence();
  bool has_changed = store_wish(Waker::Kind::message, message);
  has_changed |= store_wish(Waker::Kind::completion, completion);
  if (mine_->work.load(std::memory_order_relaxed) != work) {
    mine_->work.store(work, std::memory_order_relaxed);
    has_changed = true;
  }
  // If nothing has changed, the fence from then covers all that has been published since.
  if (owed_fence_ != 0) {
    base::fence_all_processes(std::exchange(owed_fence_, 0));
  } else if (has_changed) {
    base::full_fence();
  }
}

void Doorbell::refence() noexcept {
  if (std::exchange(peer_is_unfenced_, false)) {
    mine_->work.store(polled, std::memory_order_relaxed);
    owed_fence_ = base::next_fence_of_all();
  }
}

void Doorbell::disarm() noexcept {
  store_wish(Waker::Kind::message, {});
  store_wish(Waker::Kind::completion, {});
  mine_->work.store(polled, std::memory_order_relaxed);
}

void Doorbell::unfence() noexcept {
  if (mine_->work.load(std::memory_order_relaxed) == polled &&
      peer_can_fence_->load(std::memory_order_relaxed) && base::can_fence_all_processes()) {
    peer_is_unfenced_ = true;
    mine_->work.store(unfenced, std::memory_order_relaxed);
  }
}

void Doorbell::stop() noexcept {
  for (const Waker::Kind kind : {Waker::Kind::message, Waker::Kind::completion}) {
    store_wish(kind, {});
    note_ring(kind);
  }
}

}  // namespace verbena::software::shm
