#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/signaled_list.hpp"
#include "provider/completions.hpp"
#include "provider/software/device_core.hpp"
#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {

class CompletionQueue;

/// Its descriptor is an epoll set. That holds an eventfd for the events that have been raised, and the
/// WaitSet of each queue that is armed. So a peer or the kernel makes it readable, with no thread of ours
/// between, and the thread that then asks for the event runs the link and raises it.
class CompletionChannel final : public provider::CompletionChannel {
 public:
  /// One queue's events. It lives in the queue, so that raising an event allocates nothing.
  class Source {
   public:
    explicit Source(CompletionQueue& queue) : queue_(&queue) {}

   private:
    friend class CompletionChannel;

    CompletionQueue* queue_;
    std::list<Source*> node_{this};  // Empty while it is in the channel's list.
    std::uint32_t waiting_ = 0;
    std::uint64_t taken_ = 0;
  };

  /// Held by a thread that may take away what has made the descriptor readable, until it has raised the event
  /// that is then owed. A get_event() that finds nothing waits for those, since the program may have seen the
  /// descriptor readable, and an adapter's channel would then never fail with EAGAIN.
  class Consuming {
   public:
    /// `channel` may be null.
    explicit Consuming(CompletionChannel* channel) noexcept
        : count_(channel != nullptr ? &channel->consumers_[channel->phase_ % 2] : nullptr) {
      if (count_ != nullptr) {
        ++*count_;
      }
    }
    Consuming(const Consuming&) = delete;
    Consuming& operator=(const Consuming&) = delete;
    ~Consuming() {
      if (count_ != nullptr) {
        --*count_;
        count_->notify_all();
      }
    }

   private:
    std::atomic<std::uint32_t>* count_;
  };

  /// Sleeps in poll(), and returns false if the wait is to end. A thread's cancellation may unwind through
  /// it.
  using Block = std::function<bool(std::span<pollfd> descriptors)>;

  explicit CompletionChannel(std::shared_ptr<provider::Device> device);

  [[nodiscard]] int descriptor() const noexcept override;
  std::shared_ptr<provider::CompletionQueue> get_event(Deadline deadline) override;
  void close() noexcept override;

  /// get_event() that sleeps through `block`, which keeps to `deadline`.
  std::shared_ptr<provider::CompletionQueue> get_event(Deadline deadline, const Block& block);

  /// descriptor(), with no effect on shows_sockets().
  [[nodiscard]] const base::Descriptor& epoll() const noexcept { return epoll_; }

  /// Any bytes make a socket readable, also those that complete nothing. The descriptor would then be
  /// readable with nothing behind it, and the call that follows has to return an event for no completion, or
  /// it would hang. A program that sleeps in its own poll() bears that, as the verbs ask. One that sleeps in
  /// get_event() may count on a completion, and has no need of the sockets in the descriptor.
  [[nodiscard]] bool shows_sockets() const noexcept { return shows_sockets_.load(std::memory_order_relaxed); }
  void show_sockets(bool shows) noexcept { shows_sockets_.store(shows, std::memory_order_relaxed); }

  /// Whether get_event() would return at once.
  [[nodiscard]] bool has_news() const noexcept {
    return has_events_.load(std::memory_order_acquire) || is_closed();
  }

  // For its queues.
  void join() noexcept { ++queues_; }
  void note_armed(Source& source) noexcept;
  void raise(Source& source) noexcept;
  /// Drops the events of a queue that is going, and returns how many of them have been taken in all.
  std::uint64_t leave(Source& source) noexcept;

 private:
  class Taking;

  std::shared_ptr<provider::CompletionQueue> take_raised() noexcept;
  std::shared_ptr<provider::CompletionQueue> take_ready() noexcept;
  std::shared_ptr<provider::CompletionQueue> take_owed() noexcept;
  bool attend(Deadline deadline, const Block& block);

  Presence presence_{DeviceCore::of(device()).seams(), "a completion channel", this};
  base::Descriptor epoll_;
  mutable std::atomic<bool> shows_sockets_ = false;
  std::atomic<bool> has_events_ = false;
  std::atomic<std::uint32_t> queues_ = 0;
  std::array<std::atomic<std::uint32_t>, 2> consumers_{};  // A new one counts itself in that of the phase.
  std::atomic<std::uint32_t> phase_ = 0;

  std::mutex mutex_;  // Guards all below, and comes after a queue's lock.
  base::SignaledList<Source*> raised_;
  Source* latest_armed_ = nullptr;
};

}  // namespace verbena::software
