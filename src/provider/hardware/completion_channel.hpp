#pragma once

#include <memory>
#include <mutex>

#include "base/signaled_list.hpp"
#include "provider/completions.hpp"
#include "provider/hardware/library.hpp"

namespace verbena::hardware {

/// An `ibv_comp_channel`. Its events serve both sleep() and request_notify(), for any of its queues, so
/// whoever finds it readable reads for all. Thread-safe.
class Interrupts {
 public:
  explicit Interrupts(ibv_context* context);

  [[nodiscard]] ibv_comp_channel* native_handle() const noexcept { return native_.get(); }
  /// Passes each waiting event to its queue. Returns false if the device is gone.
  bool dispatch() noexcept;
  /// Destroys a queue of this channel, at a moment when no event is on its way to it.
  void destroy(Native<ibv_cq> queue) noexcept;

 private:
  Native<ibv_comp_channel> native_;
  std::mutex mutex_;
};

class CompletionChannel final : public provider::CompletionChannel {
 public:
  explicit CompletionChannel(const std::shared_ptr<provider::Device>& adapter);

  [[nodiscard]] int descriptor() const noexcept override { return either_.get(); }
  std::shared_ptr<provider::CompletionQueue> get_event(Deadline deadline) override;
  void close() noexcept override;

  [[nodiscard]] const std::shared_ptr<Interrupts>& interrupts() const noexcept { return interrupts_; }
  /// Queues an event for the application.
  void notify(std::weak_ptr<provider::CompletionQueue> queue);

 private:
  /// Null if there is none, or its queue is gone.
  std::shared_ptr<provider::CompletionQueue> take_event();

  std::shared_ptr<Interrupts> interrupts_;
  std::mutex mutex_;  // Guards the list. Nothing else is locked while it is held.
  base::SignaledList<std::weak_ptr<provider::CompletionQueue>> notified_;
  base::Descriptor either_;  // An epoll set of the interrupts and the list.
};

}  // namespace verbena::hardware
