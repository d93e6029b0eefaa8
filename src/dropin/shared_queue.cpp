#include "dropin/objects.hpp"

namespace verbena::dropin {

void add_shared_queue_calls(verbs_context& context) noexcept {
  context.context.ops.post_srq_recv = [](ibv_srq* native, ibv_recv_wr* first, ibv_recv_wr** refused) {
    base::publish_for_sanitizer(native->context);  // Any of its queues may report the receive.
    const base::HiddenFromSanitizer hidden;
    const PostResult result =
        SharedQueue::of(*native).queue->post(reinterpret_cast<const detail::ReceiveWr*>(first));
    return result ? 0 : finish_receives("ibv_post_srq_recv", result, first, refused);
  };
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* native, ibv_srq_init_attr* given) {
  return value_call("ibv_create_srq", [&]() -> ibv_srq* {
    auto& domain = own<Domain>(native);
    ibv_srq_attr& sizes = required(given).attr;
    describe_call("pd={}, max_wr={}, max_sge={}", fmt::ptr(native), sizes.max_wr, sizes.max_sge);
    check_limit("max_wr", sizes.max_wr, domain.owner->adapter->limits().max_srq_wr);
    check_limit("max_sge", sizes.max_sge, domain.owner->adapter->limits().max_srq_sge);
    if (sizes.max_wr == 0) {
      refuse(EINVAL, "max_wr is 0");
    }
    sizes.max_sge = std::max(sizes.max_sge, 1U);
    auto shared = std::make_unique<SharedQueue>();
    shared->share = Share(*domain.owner->adapter, Counted::srq);
    shared->context = domain.context;
    shared->srq_context = given->srq_context;
    shared->pd = native;
    shared->parent = Use(&domain);
    shared->queue = base::make_owned<software::SharedReceiveQueue>(
        domain.domain, SharedReceiveQueueLimits{.receives = sizes.max_wr, .elements = sizes.max_sge},
        [&self = *shared] {
          self.limit = 0;
          self.parent->owner->raise(self,
                                    {.element = {.srq = &self}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED});
        });
    return shared.release();
  });
}

int ibv_modify_srq(ibv_srq* native, ibv_srq_attr* attributes, int mask) {
  return status_call("ibv_modify_srq", [&] {
    auto& shared = own<SharedQueue>(native);
    if ((mask & ~IBV_SRQ_LIMIT) != 0) {
      decline(EINVAL, "a shared receive queue cannot be resized");
    }
    if (mask != 0) {
      if (required(attributes).srq_limit > shared.queue->limits().receives) {
        refuse(EINVAL, "srq_limit is {}, and the queue has {} slots", attributes->srq_limit,
               shared.queue->limits().receives);
      }
      shared.limit = attributes->srq_limit;
      shared.queue->arm_low_water(attributes->srq_limit);
    }
  });
}

int ibv_query_srq(ibv_srq* native, ibv_srq_attr* attributes) {
  return status_call("ibv_query_srq", [&] {
    const auto& shared = own<SharedQueue>(native);
    const SharedReceiveQueueLimits limits = shared.queue->limits();
    required(attributes) = {.max_wr = limits.receives, .max_sge = limits.elements, .srq_limit = shared.limit};
  });
}

int ibv_destroy_srq(ibv_srq* native) {
  return destroy_call<SharedQueue>("ibv_destroy_srq", native, [](SharedQueue& shared) {
    shared.check_unused("queue pairs");
    shared.parent->owner->events.withdraw(shared);
    shared.wait_for_acknowledgements("ibv_destroy_srq");
  });
}

}  // extern "C"

}  // namespace verbena::dropin
