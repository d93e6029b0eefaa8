#include "provider/hardware/shared_receive_queue.hpp"

#include <algorithm>

#include "provider/device.hpp"

namespace verbena::hardware {

std::shared_ptr<SharedReceiveQueue> SharedReceiveQueue::create(
    std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& asked) {
  ibv_srq_init_attr attributes{.srq_context = nullptr,
                               .attr = {.max_wr = asked.receives, .max_sge = asked.elements, .srq_limit = 0}};
  auto native =
      own(library().ibv_create_srq(domain->native_handle(), &attributes), "create a shared receive queue");
  const SharedReceiveQueueLimits granted{.receives = attributes.attr.max_wr,
                                         .elements = std::min(attributes.attr.max_sge, max_elements)};
  return base::make_owned<SharedReceiveQueue>(std::move(domain), granted, std::move(native));
}

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<provider::ProtectionDomain> domain,
                                       SharedReceiveQueueLimits granted, Native<ibv_srq> native)
    : provider::SharedReceiveQueue(std::move(domain), granted),
      native_(std::move(native)),
      element_rule_(this->domain()->device()->description().kind == DeviceKind::iwarp
                        ? ElementRule::at_least_one
                        : ElementRule::none_empty) {
  native_->srq_context = this;
}

void SharedReceiveQueue::arm_low_water(std::uint32_t level) {
  ibv_srq_attr attributes{.max_wr = 0, .max_sge = 0, .srq_limit = level};
  check_verb(library().ibv_modify_srq(native_.get(), &attributes, IBV_SRQ_LIMIT), "arm a low-water event");
}

PostResult SharedReceiveQueue::post(void* queue, detail::ReceiveWr* chain, std::uint32_t count) noexcept {
  const auto& self = *static_cast<const SharedReceiveQueue*>(queue);
  if (self.is_inherited() || self.is_closed()) [[unlikely]] {
    return Errc::closed;
  }
  const std::span requests(chain, count);
  const std::span fitting(requests.begin(),
                          std::ranges::find_if(requests, [&](const detail::ReceiveWr& request) {
                            return std::cmp_greater(request.element_count, self.limits().elements);
                          }));
  const auto verb = [&](auto* first, auto** refused) {
    return ibv_post_srq_recv(self.native_.get(), first, refused);
  };
  const DriverAnswer answer =
      fitting.empty() ? DriverAnswer() : post_receive_chain<ibv_recv_wr>(fitting, self.element_rule_, verb);
  if (answer.taken < fitting.size()) [[unlikely]] {
    return {answer.error == ENOMEM ? Errc::queue_full : Errc::device_failure, answer.taken};
  }
  return {answer.taken == count ? Errc::none : Errc::too_many_elements, answer.taken};
}

}  // namespace verbena::hardware
