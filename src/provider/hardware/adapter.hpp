#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "provider/device.hpp"
#include "provider/hardware/library.hpp"
#include "provider/hardware/quirks.hpp"

namespace verbena::hardware {

class QueuePair;

/// An open RDMA device. It has a context of its own, not librdmacm's: that one would be shared with a forked
/// child and with other users of librdmacm, who would take its asynchronous events.
class Adapter final : public provider::Device {
 public:
  /// The adapters that exist now. Throws Errc::unsupported, with the cause, if there is none.
  static std::vector<std::shared_ptr<Adapter>> list();
  /// The adapter that `id` is bound to.
  static std::shared_ptr<Adapter> of(const rdma_cm_id& id);

  explicit Adapter(Native<ibv_context> context);

  [[nodiscard]] std::vector<PortInfo> ports() const override;
  std::shared_ptr<provider::ProtectionDomain> create_protection_domain() override;
  std::shared_ptr<provider::CompletionChannel> create_completion_channel() override;
  std::shared_ptr<provider::CompletionQueue> create_completion_queue(
      provider::CompletionQueueSetup setup) override;
  std::shared_ptr<provider::QueueSet> create_queue_set() override;
  std::shared_ptr<provider::SharedReceiveQueue> create_shared_receive_queue(
      std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) override;
  [[nodiscard]] ibv_context* native_handle() const noexcept override { return context_.get(); }

  [[nodiscard]] const Quirks& quirks() const noexcept { return quirks_; }
  [[nodiscard]] std::uint32_t max_message_size(std::uint8_t port) const;

  /// Readable when dispatch_events() has work. The second may be -1.
  [[nodiscard]] std::array<int, 2> descriptors() const noexcept {
    return {context_->async_fd, deletions_.get()};
  }
  /// Passes each waiting asynchronous event to what it affects. Only for the event thread.
  void dispatch_events();
  /// Waits, for a bounded time, until `queue_pair`, which has failed, has given up its shared receives.
  void await_last_wqe(const QueuePair& queue_pair) noexcept;

  /// The event thread then tells the connections, and lets go of the adapter.
  void mark_removed() noexcept;
  [[nodiscard]] bool is_removed() const noexcept { return removed_.load(); }

 private:
  /// Not every driver raises them, and only waiting for one tells.
  enum class LastWqeEvents : std::uint8_t { unknown, raised, missing };

  /// These two need events_mutex_. The first returns false if the device is gone.
  bool read_events();
  void take(ibv_async_event& event);
  [[nodiscard]] bool has_lost_its_file() const;

  Native<ibv_context> context_;
  const Quirks quirks_;
  Native<ibv_cq> placeholder_;
  base::Descriptor deletions_;
  std::atomic<bool> removed_ = false;
  std::atomic<LastWqeEvents> last_wqe_events_ = LastWqeEvents::unknown;

  std::mutex events_mutex_;
  std::vector<std::function<void()>>
      reactions_;  // To events that have been read. The event thread runs them.
};

}  // namespace verbena::hardware
