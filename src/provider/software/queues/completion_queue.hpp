#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>

#include "base/biased_lock.hpp"
#include "provider/internals.hpp"
#include "provider/software/queues/completion_channel.hpp"
#include "provider/software/queues/send_queue.hpp"
#include "provider/software/queues/sleeper.hpp"
#include "provider/software/queues/wait_set.hpp"

namespace verbena::software {

/// A completion as the engine reports it.
struct Completion {
  /// How far CausalOrder has got with it. Those that are `placed` are at the front of their queue.
  enum class Order : std::uint8_t { open, marked, placed };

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
  Order order;
  std::uint8_t service_level;  // These three are of a datagram.
  std::uint16_t source_lid;
  std::uint32_t source_queue_pair;

  [[nodiscard]] bool is_of_receive() const noexcept { return Opcode{opcode} >= Opcode::receive; }

  /// Its queue pair has gone. Returns `stays`.
  bool retire(bool stays) noexcept {
    released = nullptr;
    return stays;
  }

  [[gnu::always_inline]] void write_to(WorkCompletion& completion) const noexcept {
    detail::Wc& native = detail::Internals::native(completion);
    native.id = id;
    native.status = status;
    native.opcode = opcode;
    native.vendor_error = 0;
    native.length = length;
    native.immediate = immediate;
    native.queue_pair_number = queue_pair_number;
    native.flags = flags;
    if (source_queue_pair != 0) [[unlikely]] {
      // `pkey_index`, `slid`, and then `sl` with `dlid_path_bits`.
      const auto level = std::bit_cast<std::uint16_t>(std::array<std::uint8_t, 2>{service_level, 0});
      native.unused = std::bit_cast<std::uint64_t>(std::array<std::uint16_t, 4>{0, source_lid, level, 0});
      native.source_queue_pair = source_queue_pair;
    }
  }
  /// It leaves its queue.
  [[gnu::always_inline]] void hand_over(WorkCompletion& completion) const noexcept {
    write_to(completion);
    if (released != nullptr) {
      released->store(position, std::memory_order_relaxed);
    }
  }
};

/// The entries of a completion queue, and who waits for them. PollingQueue adds the polling.
class CompletionQueue : public provider::CompletionQueue {
 public:
  CompletionQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup);
  ~CompletionQueue() override;

  void wake() noexcept final;

  /// Returns false if the completion is lost because the queue has overflowed.
  [[gnu::always_inline]] bool push(const Completion& completion) noexcept {
    const base::Held lock(lock_);
    if (size_.load(std::memory_order_relaxed) >= room_ && !make_room()) [[unlikely]] {
      return false;
    }
    const std::uint32_t size = size_.load(std::memory_order_relaxed);
    entries_[(head_ + size) & mask_] = completion;
    size_.store(size + 1, std::memory_order_relaxed);
    if (is_watched_) [[unlikely]] {
      announce(completion.solicited || completion.status != 0);
    }
    return true;
  }

  /// Whether a completion that goes straight to a PollArray overtakes none. It acquires what pop() released.
  [[nodiscard]] bool is_drained() const noexcept {
    return size_.load(std::memory_order_acquire) == 0 && !overflowed_.load(std::memory_order_relaxed);
  }

  /// Whether it has entries. The event that one of them is to raise has been raised by then.
  [[nodiscard]] bool holds_completions() noexcept {
    const base::Held lock(lock_);
    return has_entries();
  }

  struct Standing {
    std::uint32_t capacity;  // 0 once it has overflowed.
    std::uint32_t entries;
    bool is_armed;
  };
  [[nodiscard]] Standing standing() noexcept {
    const base::Held lock(lock_);
    return {
        .capacity = room_, .entries = size_.load(std::memory_order_relaxed), .is_armed = armed_ != Armed::no};
  }

  /// From now on it grows instead of overflowing. For the queue of a shared receive queue, which can be
  /// refilled before its completions are polled, so that no capacity is enough.
  void allow_growth() noexcept;
  /// Returns false if it holds more than `capacity`, or has overflowed.
  bool resize(std::uint32_t capacity);

  /// A queue pair is going, or starts a new life. Its entries no longer free its slots, and are dropped
  /// unless they are to stay. It takes constant time, however many entries there are.
  void retire(std::uint32_t queue_pair_number, bool entries_stay) noexcept;

  /// Whether it is armed for all completions, or has a sleeper. Its queue pairs must then be ready to wake
  /// somebody. An arming does not count while a thread polls it in get_event().
  [[nodiscard]] bool is_awaited() const noexcept { return is_awaited_.load(); }
  /// That of a thread which sleeps on it, or Bell::nobody.
  [[nodiscard]] Bell::Name sleepers_bell() const noexcept { return sleepers_bell_.load(); }

  /// Null until it is needed, or if something has run out. Once there, it stays.
  [[nodiscard]] WaitSet* wait_set() const noexcept { return wait_set_.load(std::memory_order_acquire); }
  void open_wait_set() noexcept;
  /// WaitSet::add_socket().
  bool add_socket(int socket, Bell::Token token) noexcept;
  /// Comes before anything is taken from the wait set. account_for_wake_up() is called within it.
  [[nodiscard]] CompletionChannel::Consuming begin_consuming() const noexcept {
    return CompletionChannel::Consuming(channel());
  }
  [[nodiscard]] std::uint32_t events_raised() const noexcept { return events_raised_.load(); }
  /// Something has made the channel's descriptor readable, and has been dealt with. If there has been no
  /// event since there were `events_before`, this raises one, or a program that has seen the descriptor
  /// readable would block in get_event().
  void account_for_wake_up(std::uint32_t events_before) noexcept;

  // For CausalOrder. These are in completion_order.cpp.

  /// Marks the entries that have not been placed. Returns whether a message is among them.
  bool mark_entries() noexcept;
  /// Moves the requests that have succeeded ahead of the messages that have not been placed. Then it places
  /// all entries up to the first message that is not marked.
  void place_entries() noexcept;
  /// Takes only entries that have been placed.
  std::uint32_t pop_placed(std::span<WorkCompletion> completions) noexcept;

  // For the channel.

  /// Returns false unless it is armed for all completions. Until end_attending(), the caller runs the links.
  bool begin_attending() noexcept;
  void end_attending() noexcept;
  /// As a poll does, but it leaves the completions in the queue.
  virtual void run_links() noexcept = 0;
  /// Sleeps until an event may be due, or `channel` is readable. Returns false if it has no means to.
  virtual bool sleep_for_event(int channel, const Sleeper::Block& block) = 0;
  /// Takes it off its channel, and returns how many of its events have been taken in all.
  std::uint64_t leave_channel() noexcept;

  [[nodiscard]] bool has_overflowed() const noexcept { return overflowed_.load(std::memory_order_relaxed); }

 protected:
  [[nodiscard]] bool has_entries() const noexcept { return size_.load(std::memory_order_relaxed) != 0; }
  [[gnu::always_inline]] std::uint32_t pop(WorkCompletion* completions, std::size_t room) noexcept {
    return lock_.hold_for([this](WorkCompletion* to, std::size_t most) { return move_out(to, most); },
                          completions, room);
  }
  enum class Sleep : std::uint8_t { until_entry, until_event };

  void arm(Notify which) noexcept;
  /// Returns false, having added nothing, if there is no reason to sleep.
  bool add_sleeper(Sleeper& sleeper, Sleep until) noexcept;
  void remove_sleeper(Sleeper& sleeper) noexcept;
  void update_listeners() noexcept;
  /// The application has been here, and so will hear of the sockets in the wait set.
  void note_visit() noexcept;
  /// For a queue in a QueueSet. It may be null.
  void set_listener(base::QueueListener* listener) noexcept;
  void tell_listener() noexcept;
  /// For the hub of a QueueSet: whether its loop is about to sleep.
  void set_awaited_by_loop(bool is_awaited) noexcept;

  /// Runs the links that the wait set names.
  virtual void run_signaled_links() noexcept = 0;
  /// The queue has become awaited.
  virtual void prepare_links() noexcept = 0;

 private:
  struct Retirement {
    std::uint64_t end;  // It applies to the entries before this one, as `looked_at_` counts them.
    bool entries_stay;
  };

  enum class Armed : std::uint8_t { no, for_solicited, for_all };

  [[gnu::always_inline]] std::uint32_t move_out(WorkCompletion* completions, std::size_t room) noexcept {
    if (!retired_.empty()) [[unlikely]] {
      apply_retirements(room);
    }
    const std::uint32_t size = size_.load(std::memory_order_relaxed);
    std::uint32_t count = 0;
    for (; count != size && count != room; ++count) {
      entry_at(count).hand_over(completions[count]);
    }
    drop_front(count, size);
    return count;
  }
  [[gnu::always_inline]] Completion& entry_at(std::uint32_t index) noexcept {
    return entries_[(head_ + index) & mask_];
  }
  [[gnu::always_inline]] void drop_front(std::uint32_t count, std::uint32_t size) noexcept {
    head_ = count == size ? 0 : head_ + count;  // A queue that is never deep stays within its first page.
    size_.store(size - count, std::memory_order_release);
  }
  [[nodiscard]] std::uint32_t first_unplaced() noexcept;
  void put_requests_first() noexcept;
  [[nodiscard]] CompletionChannel* channel() const noexcept;
  /// Drops the entries that `keep` refuses, from the front, until `wanted` are left there.
  template <typename Keep>
  void sift(std::size_t wanted, Keep keep) noexcept;
  /// Returns whether the oldest entry that has not been here yet stays.
  bool apply_retirement(Completion& entry) noexcept;
  [[gnu::cold]] void apply_retirements(std::size_t wanted) noexcept;
  [[gnu::cold]] bool make_room() noexcept;
  void move_entries(std::uint32_t capacity);
  [[gnu::noinline]] void announce(bool urgent) noexcept;
  template <typename Change>
  void become_awaited(Change change) noexcept;
  void on_tick() noexcept;
  void raise_event() noexcept;
  void wake_sleepers() noexcept;
  void update_waiters() noexcept;

  base::BiasedLock<base::LockLevel::leaf>
      lock_;  // Guards all down to sleepers_. The atomics are also read without it.
  base::LazyArray<Completion> entries_;
  std::uint32_t mask_;
  std::uint32_t room_;  // The capacity, or 0 once overflowed.
  std::uint32_t head_ = 0;
  std::atomic<std::uint32_t> size_ = 0;
  bool is_watched_ = false;  // It is armed, or has a sleeper or a listener.
  bool is_awaited_by_loop_ = false;
  std::atomic<bool> is_awaited_ = false;
  std::atomic<Bell::Name> sleepers_bell_ = Bell::nobody;
  std::atomic<std::uint32_t> events_raised_ = 0;
  std::atomic<bool> was_visited_ = false;
  std::atomic<bool> is_deserted_ = true;  // Nobody has visited it for a tick.
  std::atomic<WaitSet*> wait_set_ = nullptr;
  std::atomic<bool> overflowed_ = false;
  Armed armed_ = Armed::no;
  bool grows_ = false;
  std::unordered_map<std::uint32_t, Retirement> retired_;  // By queue pair number.
  std::uint64_t looked_at_ = 0;                            // How many entries have left while there were any.
  std::uint64_t retired_until_ = 0;
  std::uint32_t attendants_ = 0;
  std::uint32_t preparers_ = 0;  // Threads in prepare_links(). The channel starts to listen after them.
  base::QueueListener* listener_ = nullptr;
  std::shared_ptr<WaitSet> own_wait_set_;
  Sleeper* sleepers_ = nullptr;

  CompletionChannel::Source events_{*this};
};

/// A polling thread's array. A link that fills it directly spares the way through the queue.
struct PollArray {
  const CompletionQueue* queue;
  WorkCompletion* completions;
  std::uint32_t capacity;
  std::uint32_t count;

  /// Whether it has room for the next completion of `source`, which would overtake none.
  [[nodiscard, gnu::always_inline]] bool takes_next_of(const CompletionQueue* source) const noexcept {
    return queue == source && count != capacity && queue->is_drained();
  }
};

}  // namespace verbena::software
