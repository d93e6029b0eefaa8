#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "provider/completions.hpp"
#include "provider/hardware/completion_channel.hpp"

namespace verbena::hardware {

class QueuePair;
class QueueSet;

/// An `ibv_cq`, and in front of it the completions that the library has taken out early or made itself.
class CompletionQueue final : public provider::CompletionQueue {
 public:
  CompletionQueue(const std::shared_ptr<provider::Device>& adapter, provider::CompletionQueueSetup asked);
  ~CompletionQueue() override;

  PollResult poll(std::span<WorkCompletion> completions) noexcept override;
  Result request_notify(Notify which) noexcept override;
  Result sleep(Deadline deadline) noexcept override;

  [[nodiscard]] ibv_cq* native_handle() const noexcept { return native_.get(); }

  /// From here on, the queue pair sees each of its completions before the application does.
  void attach(QueuePair& queue_pair);
  void detach(const QueuePair& queue_pair) noexcept;

  /// Empties the device's queue into ours, so that the queue pairs see what is there though nobody polls.
  /// Returns whether poll() has something to say.
  bool collect() noexcept;  // NOLINT(modernize-use-nodiscard)
  /// Keeps every queue pair from being shown a completion.
  [[nodiscard]] std::unique_lock<std::mutex> hold() noexcept { return std::unique_lock(mutex_); }
  /// Runs `produce` on the completions that wait, to add some, while no queue pair is shown a completion.
  template <typename Produce>
  void add(Produce produce) noexcept {
    std::unique_lock lock(mutex_);
    const std::size_t before = taken_.size();
    produce(taken_);
    const bool grew = taken_.size() > before;
    lock.unlock();
    if (grew) {
      announce();
    }
  }

  // For a QueueSet.

  [[nodiscard]] const std::shared_ptr<Interrupts>& interrupts() const noexcept { return interrupts_; }
  void join(QueueSet& set, base::QueueListener& listener) noexcept;
  void leave() noexcept;
  /// collect(). Returns whether the device has had anything since the last time.
  bool collect_for_set() noexcept;
  void arm_for_set() noexcept;

  void on_interrupt() noexcept;
  void on_overflow() noexcept;

 private:
  void wake() noexcept override { woken_.raise(); }
  /// Does what the arrival of a completion does.
  void announce() noexcept;
  void raise_event() noexcept;
  /// A sleeper or a set takes the interrupts in the place of the service's channel, or stops.
  void add_claims(int change) noexcept;
  Result arm(Notify which) noexcept;
  Result sleep_on_device(Deadline deadline) noexcept;
  PollResult poll_device(std::span<WorkCompletion> completions) noexcept;
  QueuePair* find(std::uint32_t number) noexcept;

  std::shared_ptr<Interrupts> interrupts_;
  Native<ibv_cq> native_;
  const bool misses_solicited_;  // siw never raises such an event, and a spare one is better than none.

  std::mutex mutex_;  // Guards this group, and makes each queue pair see its completions in order.
  std::deque<WorkCompletion> taken_;
  std::unordered_map<std::uint32_t, QueuePair*> queue_pairs_;
  QueuePair* latest_ = nullptr;
  bool overflowed_ = false;
  QueueSet* set_ = nullptr;
  base::QueueListener* listener_ = nullptr;
  bool is_hot_ = false;
  bool has_had_completions_ = false;

  std::atomic<bool> interrupt_due_ = false;     // The device is armed, or its event is unread.
  std::atomic<bool> notification_due_ = false;  // The application has armed the queue,
  std::atomic<Notify> asked_ = Notify::all;     // in this way.
  std::atomic<bool> is_claimed_ = false;

  // One sleeper waits on the descriptors, and the others for it.
  base::Signal woken_;
  std::atomic<bool> sleeping_ = false;
  std::mutex claims_mutex_;
  int claims_ = 0;  // A set's and a sleeper's.
  std::mutex sleepers_mutex_;
  std::condition_variable first_sleeper_left_;
  bool has_first_sleeper_ = false;
};

}  // namespace verbena::hardware
