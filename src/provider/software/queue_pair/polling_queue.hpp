#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "provider/software/queue_pair/causal_order.hpp"
#include "provider/software/queue_pair/poll_set.hpp"
#include "provider/software/queues/completion_queue.hpp"

namespace verbena::software {

/// A completion queue whose pollers and sleepers run the links of its queue pairs themselves.
class PollingQueue : public CompletionQueue {
 public:
  PollingQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup);
  ~PollingQueue() override;

  PollResult poll(std::span<WorkCompletion> completions) noexcept override;
  Result request_notify(Notify which) noexcept override;
  Result sleep(Deadline deadline) noexcept override;

  void run_links() noexcept override;
  bool sleep_for_event(int channel, const Sleeper::Block& block) override;

  /// Comes before the first queue pair, for all queues of the process or for none.
  void keep_causal_order() { order_ = std::make_unique<CausalOrder>(*this, poll_set_); }
  /// Null without that call.
  [[nodiscard]] CausalOrder* causal_order() const noexcept { return order_.get(); }

  [[nodiscard]] PollSet& poll_set() noexcept { return poll_set_; }
  // For a queue pair, with no lock held. It is in the hub's poll set too, if there is one.
  void add(PollSet::Entry& entry);
  void remove(PollSet::Entry& entry) noexcept;

  // For a QueueSet.
  void join(const std::shared_ptr<PollingQueue>& hub, base::QueueListener& listener);
  void leave_hub() noexcept;
  void run_as_hub() noexcept;
  void arm_as_hub() noexcept;

  /// Whether it has just been armed for solicited messages, so that a thread which polls it is about to
  /// sleep.
  [[nodiscard]] bool expects_sleep() const noexcept {
    return polls_until_earnest_.load(std::memory_order_relaxed) != 0;
  }
  /// Has the next poll visit the links, even if it finds completions waiting.
  void ask_for_visit() noexcept { polls_until_visit_.store(0, std::memory_order_relaxed); }

 private:
  void run_signaled_links() noexcept override;
  void prepare_links() noexcept override;

  PollResult drive_and_pop(std::span<WorkCompletion> completions) noexcept;
  void drive(PollArray& array) noexcept;
  [[gnu::always_inline]] std::uint32_t take(std::span<WorkCompletion> completions) noexcept {
    return order_ ? take_in_order(completions) : pop(completions.data(), completions.size());
  }
  [[gnu::noinline]] std::uint32_t take_in_order(std::span<WorkCompletion> completions) noexcept;
  [[gnu::noinline]] void listen_if_due() noexcept;
  [[gnu::noinline]] void poll_as_member(bool has_delivered) noexcept;
  [[nodiscard]] bool may_skip_listening() noexcept;
  [[nodiscard]] bool is_listening_due() noexcept;
  [[nodiscard]] std::shared_ptr<PollingQueue> hub() noexcept;
  void leave_hub_locked() noexcept;
  void expect_wait() noexcept;
  void take_rings() noexcept;
  void take_ready_sockets() noexcept;
  void sleep_as(Sleeper& sleeper, int channel, const Sleeper::Block& block);

  // These are hints, so races between pollers do no harm.
  std::atomic<std::uint32_t> polls_since_listening_ = 0;
  std::atomic<std::uint32_t> polls_until_earnest_ = 0;
  std::atomic<std::uint32_t> polls_until_visit_ = 0;
  std::atomic<Deadline> next_listening_{};

  std::atomic<bool> has_hub_ = false;
  std::unique_ptr<CausalOrder> order_;
  PollSet poll_set_;

  std::mutex members_mutex_;  // Guards hub_, and who is in poll_set_. It comes before any poll set's lock.
  std::shared_ptr<PollingQueue> hub_;
};

}  // namespace verbena::software
