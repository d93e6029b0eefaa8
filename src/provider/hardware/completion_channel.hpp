#pragma once

#include <memory>
#include <mutex>

#include "base/signaled_list.hpp"
#include "provider/completions.hpp"
#include "provider/hardware/interrupts.hpp"

namespace verbena::hardware {

/// Its queues share its Interrupts. Those of the service's channel each have their own instead, since each
/// may have a thread or a set that takes them in the channel's place.
class CompletionChannel final : public provider::CompletionChannel {
 public:
  explicit CompletionChannel(const std::shared_ptr<provider::Device>& adapter);

  [[nodiscard]] int descriptor() const noexcept override { return sources_.epoll().get(); }
  std::shared_ptr<provider::CompletionQueue> get_event(Deadline deadline) override;
  void close() noexcept override;

  [[nodiscard]] const std::shared_ptr<Interrupts>& interrupts() const noexcept { return interrupts_; }
  [[nodiscard]] InterruptSet& sources() noexcept { return sources_; }
  /// Queues an event for the application.
  void notify(std::weak_ptr<provider::CompletionQueue> queue);

 private:
  /// Null if there is none, or its queue is gone.
  std::shared_ptr<provider::CompletionQueue> take_event();

  std::shared_ptr<Interrupts> interrupts_;
  std::mutex mutex_;  // Guards the list. Nothing else is locked while it is held.
  base::SignaledList<std::weak_ptr<provider::CompletionQueue>> notified_;
  InterruptSet sources_;  // Its epoll set has the descriptor of the events too.
};

}  // namespace verbena::hardware
