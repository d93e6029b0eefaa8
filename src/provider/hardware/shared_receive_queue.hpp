#pragma once

#include "provider/hardware/library.hpp"
#include "provider/hardware/post_chain.hpp"
#include "provider/queues.hpp"

namespace verbena::hardware {

class SharedReceiveQueue final : public provider::SharedReceiveQueue {
 public:
  static std::shared_ptr<SharedReceiveQueue> create(std::shared_ptr<provider::ProtectionDomain> domain,
                                                    const SharedReceiveQueueLimits& asked);
  SharedReceiveQueue(std::shared_ptr<provider::ProtectionDomain> domain, SharedReceiveQueueLimits granted,
                     Native<ibv_srq> native);

  detail::PostEntry<detail::ReceiveWr> receive_entry() noexcept override {
    return {.post = &post, .queue = this};
  }
  void arm_low_water(std::uint32_t level) override;
  [[nodiscard]] ibv_srq* native_handle() const noexcept { return native_.get(); }

 private:
  static PostResult post(void* queue, detail::ReceiveWr* chain, std::uint32_t count) noexcept;

  Native<ibv_srq> native_;
  ElementRule element_rule_;
};

}  // namespace verbena::hardware
