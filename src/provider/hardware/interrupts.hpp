#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "provider/hardware/library.hpp"

namespace verbena::hardware {

/// An `ibv_comp_channel`. Its events serve sleep(), request_notify() and queue sets, for any of its queues,
/// so whoever finds it readable reads for all. Thread-safe.
class Interrupts {
 public:
  explicit Interrupts(ibv_context* context);

  [[nodiscard]] ibv_comp_channel* native_handle() const noexcept { return native_.get(); }
  [[nodiscard]] int descriptor() const noexcept { return native_->fd; }
  /// Passes each waiting event to its queue. Returns false if the device is gone.
  bool dispatch() noexcept;
  /// Destroys a queue of this channel, at a moment when no event is on its way to it.
  void destroy(Native<ibv_cq> queue) noexcept;

 private:
  Native<ibv_comp_channel> native_;
  std::mutex mutex_;
};

/// Any number of those behind one descriptor. Thread-safe.
class InterruptSet {
 public:
  InterruptSet();

  [[nodiscard]] const base::Descriptor& epoll() const noexcept { return epoll_; }
  /// One stays until it has been removed as often as it was added.
  void add(const std::shared_ptr<Interrupts>& interrupts);
  void remove(const Interrupts& interrupts) noexcept;
  /// One that is muted leaves the descriptor alone.
  void set_muted(const Interrupts& interrupts, bool is_muted) noexcept;
  /// Interrupts::dispatch() for those that have events. One whose device is gone is muted.
  bool dispatch() noexcept;

 private:
  struct Member {
    std::shared_ptr<Interrupts> interrupts;
    std::size_t count = 0;
  };

  base::Descriptor epoll_;
  std::mutex mutex_;  // Nothing else is locked while it is held.
  std::unordered_map<int, Member> members_;
};

}  // namespace verbena::hardware
