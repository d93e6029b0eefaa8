#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "provider/completions.hpp"
#include "provider/hardware/event_thread.hpp"
#include "provider/hardware/interrupts.hpp"

namespace verbena::hardware {

class CompletionQueue;

/// The queues that have had completions of late are *hot*, and each run polls them. The others are armed, and
/// their interrupts make the set's descriptor readable.
///
/// The set takes the interrupts that would have gone to the service's channel. So if the loop stays away for
/// a tick while something waits, the event thread passes them on until the loop is back.
class QueueSet final : public provider::QueueSet, public Watcher {
 public:
  [[nodiscard]] std::array<int, 2> descriptors() const noexcept override {
    return {interrupts_.epoll().get(), -1};
  }
  void add(provider::CompletionQueue& queue, base::QueueListener& listener) override;
  void remove(provider::CompletionQueue& queue) noexcept override;
  void run() noexcept override;
  void arm() noexcept override;

  /// For a queue of the set that is no longer armed. Its lock may be held.
  void make_hot(CompletionQueue& queue) noexcept;
  [[nodiscard]] bool is_deserted() const noexcept { return back_up_.load() == BackUp::serving; }

 private:
  enum class BackUp : std::uint8_t {
    unneeded,
    ticking,   ///< The loop has been here of late.
    watching,  ///< It has not, but may be asleep on the descriptor.
    doubting,  ///< The descriptor has been readable, and the loop has a tick to come.
    serving,
  };
  struct Hot {
    CompletionQueue* queue = nullptr;
    std::uint32_t empty_runs = 0;
  };

  void on_ready() override;
  void on_timer(base::Reactor::Timer timer) override;
  void note_visit() noexcept;
  void enter(BackUp state) noexcept;
  /// Polls the hot queues, and arms those that have been empty this often.
  void poll_hot(std::uint32_t most_empty_runs) noexcept;

  InterruptSet interrupts_;
  std::atomic<bool> was_visited_ = false;

  std::mutex mutex_;  // Guards this group, and comes before a queue's locks.
  std::atomic<BackUp> back_up_ = BackUp::unneeded;
  bool is_armed_ = false;
  Deadline next_listening_;
  std::size_t members_ = 0;
  std::vector<Hot> hot_;

  std::mutex arrivals_mutex_;               // Nothing else is locked while it is held.
  std::vector<CompletionQueue*> arrivals_;  // On their way to hot_. Both have room for every member.
};

}  // namespace verbena::hardware
