#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>

#include "base/biased_lock.hpp"
#include "provider/software/device_core.hpp"
#include "provider/software/queues/receive_queue.hpp"

namespace verbena::software {

class SharedReceiveQueue final : public provider::SharedReceiveQueue {
 public:
  /// Who is told, with no lock held, that there are receives again.
  class Listener {
   public:
    virtual void on_shared_receives_posted() noexcept = 0;

   protected:
    ~Listener() = default;
  };

  /// One queue pair's standing with the queue.
  class Member {
   public:
    explicit Member(std::weak_ptr<Listener> listener) { unqueued_.push_back({std::move(listener), this}); }

   private:
    friend class SharedReceiveQueue;
    struct Waiter {
      std::weak_ptr<Listener> listener;
      Member* member;
    };

    // The one node moves between this list and the queue's, so that waiting allocates nothing.
    std::list<Waiter> unqueued_;
    std::list<Waiter>::iterator node_;
    Receive taken_{};
    std::array<detail::Sge, max_elements> taken_elements_{};
  };

  /// `on_low_water` takes the place of low_water(), and so spares a descriptor. It runs under the queue's
  /// lock.
  SharedReceiveQueue(std::shared_ptr<provider::ProtectionDomain> domain, SharedReceiveQueueLimits limits,
                     std::function<void()> on_low_water = {})
      : provider::SharedReceiveQueue(std::move(domain), limits,
                                     on_low_water ? std::nullopt : std::optional(base::Signal())),
        receives_(limits.receives, limits.elements),
        on_low_water_(std::move(on_low_water)) {}

  detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept override;
  PostResult post(const detail::ReceiveWr* chain) noexcept;
  void arm_low_water(std::uint32_t level) override;

  /// Moves the oldest receive into `member`. If there is none, the member's listener is told of the next
  /// post.
  const Receive* take(Member& member) noexcept;
  void stop_waiting(Member& member) noexcept;
  [[nodiscard]] std::uint32_t available() noexcept {
    const base::Held lock(lock_);
    return receives_.available();
  }

 private:
  void serve_waiters() noexcept;

  Presence presence_{DeviceCore::of(domain()->device()).seams(), "a shared receive queue", this};
  const bool is_observed_ = presence_.seams().is_in_use();
  base::BiasedLock<base::LockLevel::leaf> lock_;
  ReceiveQueue receives_;
  std::list<Member::Waiter> waiters_;  // First come, first served.
  std::uint32_t low_water_level_ = 0;
  std::function<void()> on_low_water_;
};

}  // namespace verbena::software
