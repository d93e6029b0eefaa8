#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "base/descriptor.hpp"
#include "base/queue_listener.hpp"
#include "provider/memory.hpp"
#include "verbena/verbs/completion_methods.hpp"

namespace verbena::provider {

class CompletionChannel : public Object {
 public:
  explicit CompletionChannel(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }

  /// Readable while get_event() has something.
  [[nodiscard]] virtual int descriptor() const noexcept = 0;

  /// Takes and acknowledges one event. Null once the deadline has passed, or the channel is closed.
  virtual std::shared_ptr<CompletionQueue> get_event(Deadline deadline) = 0;

  [[nodiscard]] bool is_closed() const noexcept { return closed_.load(std::memory_order_acquire); }
  /// An override also wakes the threads in get_event().
  virtual void close() noexcept { closed_.store(true, std::memory_order_release); }

  /// See verbs::open_service_channel(). It comes before the channel has a queue.
  void reserve_for_service() noexcept { is_for_service_ = true; }
  [[nodiscard]] bool is_for_service() const noexcept { return is_for_service_; }

 private:
  std::shared_ptr<Device> device_;
  std::atomic<bool> closed_ = false;
  bool is_for_service_ = false;
};

struct CompletionQueueSetup {
  std::uint32_t capacity = 0;
  std::shared_ptr<CompletionChannel> channel{};  // May be null.
  std::uint32_t completion_vector = 0;
  std::uint64_t context = 0;
};

/// The verbs layer builds wait() from poll() and sleep(). All of it is called from any number of threads.
class CompletionQueue : public Object, public std::enable_shared_from_this<CompletionQueue> {
 public:
  CompletionQueue(std::shared_ptr<Device> device, CompletionQueueSetup granted)
      : device_(std::move(device)), setup_(std::move(granted)) {}

  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }
  [[nodiscard]] const CompletionQueueSetup& setup() const noexcept { return setup_; }
  [[nodiscard]] bool reports_to_service() const noexcept {
    return setup_.channel && setup_.channel->is_for_service();
  }

  /// WorkCompletion has the layout of `ibv_wc`. `completions` is not empty.
  virtual PollResult poll(std::span<WorkCompletion> completions) noexcept = 0;
  /// Called only on a queue that has a channel.
  virtual Result request_notify(Notify which) noexcept = 0;
  /// Blocks until poll() may have something, is_woken(), or the deadline. It must miss no completion that
  /// arrived before the call, and may return early. A failure ends the caller's wait.
  virtual Result sleep(Deadline deadline) noexcept = 0;

  void interrupt() noexcept {
    interrupted_.store(true);
    wake();
  }
  bool take_interrupt() noexcept {
    return interrupted_.load(std::memory_order_relaxed) && interrupted_.exchange(false);
  }
  void close() noexcept {
    closed_.store(true);
    wake();
  }
  [[nodiscard]] bool is_closed() const noexcept { return closed_.load(); }

 protected:
  /// Makes every thread in sleep() return. It runs after is_woken() turns true, so a sleep() that first
  /// announces itself and then checks is_woken() cannot miss it.
  virtual void wake() noexcept = 0;
  [[nodiscard]] bool is_woken() const noexcept { return closed_.load() || interrupted_.load(); }

 private:
  std::shared_ptr<Device> device_;
  CompletionQueueSetup setup_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> interrupted_ = false;
};

/// One device's part of a verbs::QueueSet, which has the rules. It is empty by the time it is destroyed.
class QueueSet : public Object {
 public:
  /// What the loop is to watch. One that is not needed is -1.
  [[nodiscard]] virtual std::array<int, 2> descriptors() const noexcept = 0;
  virtual void add(CompletionQueue& queue, base::QueueListener& listener) = 0;
  /// Once it has returned, the listener is not called.
  virtual void remove(CompletionQueue& queue) noexcept = 0;
  virtual void run() noexcept = 0;
  virtual void arm() noexcept = 0;
};

}  // namespace verbena::provider
