#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "provider/software/queues/completion_channel.hpp"
#include "provider/software/queues/polled_set.hpp"
#include "provider/software/queues/send_queue.hpp"

namespace verbena::software {

class Sleeper;

/// A completion as the engine reports it.
struct Completion {
  std::uint64_t id;
  std::atomic<Position>* released;  // Polling stores `position` there, which frees the slots. May be null.
  Position position;
  std::uint32_t length;
  std::uint32_t immediate;  // In network order.
  std::uint32_t queue_pair_number;
  std::uint8_t status;
  std::uint8_t opcode;
  std::uint8_t flags;
  bool solicited;
};

class CompletionQueue;

/// A polling thread's array. A link that fills it directly spares the way through the queue.
struct Outlet {
  const CompletionQueue* queue;
  WorkCompletion* completions;
  std::uint32_t capacity;
  std::uint32_t count;
};

class CompletionQueue final : public provider::CompletionQueue {
 public:
  CompletionQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup);
  ~CompletionQueue() override;

  PollResult poll(std::span<WorkCompletion> completions) noexcept override;
  Result request_notify(Notify which) noexcept override;
  Result sleep(Deadline deadline) noexcept override;
  void wake() noexcept override;

  /// Returns false if the completion is lost because the queue has overflowed.
  [[gnu::always_inline]] bool push(const Completion& completion) noexcept {
    const base::Held lock(lock_);
    const std::uint32_t size = size_.load(std::memory_order_relaxed);
    if (size >= room_) [[unlikely]] {
      overflow();
      return false;
    }
    entries_[(head_ + size) & mask_] = completion;
    size_.store(size + 1, std::memory_order_relaxed);
    if (awaited_.load(std::memory_order_relaxed) != Armed::no) [[unlikely]] {
      announce(completion.solicited || completion.status != 0);
    }
    return true;
  }

  /// Whether a completion that goes straight to an Outlet overtakes none. It acquires what pop() released.
  [[nodiscard]] bool is_drained() const noexcept {
    return size_.load(std::memory_order_acquire) == 0 && !overflowed_.load(std::memory_order_relaxed);
  }

  /// Keeps polling from writing to a counter that is going.
  void forget(const std::atomic<Position>& released) noexcept;

  [[nodiscard]] PolledSet& polled_set() noexcept { return polled_set_; }
  /// Whether it is armed for all completions, or has a sleeper. No poller may then take its connections.
  [[nodiscard]] bool is_awaited() const noexcept { return awaited_.load() == Armed::for_all; }

 private:
  enum class Armed : std::uint8_t { no, for_solicited, for_all };

  [[nodiscard]] CompletionChannel* channel() const noexcept;
  PollResult drive_and_pop(std::span<WorkCompletion> completions) noexcept;
  std::uint32_t pop(WorkCompletion* completions, std::size_t room) noexcept;
  std::uint32_t move_out(WorkCompletion* completions, std::size_t room) noexcept;
  [[gnu::cold]] void overflow() noexcept;
  [[gnu::cold]] void announce(bool urgent) noexcept;
  void update_awaited() noexcept;
  void sleep_as(Sleeper& sleeper, Deadline deadline) noexcept;

  base::BiasedLock<base::LockLevel::leaf>
      lock_;  // Guards all down to sleepers_. The atomics are also read without it.
  base::LazyArray<Completion> entries_;
  std::uint32_t mask_;
  std::uint32_t room_;  // The capacity, or 0 once overflowed.
  std::uint32_t head_ = 0;
  std::atomic<std::uint32_t> size_ = 0;
  std::atomic<Armed> awaited_ = Armed::no;  // A sleeper counts as for_all.
  std::atomic<bool> overflowed_ = false;
  Armed armed_ = Armed::no;
  Sleeper* sleepers_ = nullptr;

  // Hints, so races between pollers do no harm.
  std::atomic<std::uint32_t> polls_ = 0;
  std::atomic<std::uint32_t> polls_before_driving_ = 0;

  PolledSet polled_set_;
  CompletionChannel::Source events_{*this};
};

}  // namespace verbena::software
