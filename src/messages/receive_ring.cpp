#include "messages/receive_ring.hpp"

#include "base/errors.hpp"

namespace verbena::messages {

ReceiveRing::ReceiveRing(const Endpoint& endpoint, std::uint32_t slots, std::uint32_t max_body)
    : slots_(slots), stride_(frame_stride(max_body)), recycled_(slots) {
  constexpr std::string_view operation = "set up a message channel";
  if (endpoint.shared_receive_queue()) {
    throw Error(Errc::unsupported, operation, "its credits stand for receives of its own",
                "use a group without shared_receives");
  }
  if (endpoint.limits().receives < slots) {
    throw Error(Errc::invalid_argument, operation,
                fmt::format("its window needs {} receives, and the queue pair has {}", slots,
                            endpoint.limits().receives),
                "raise queue_sizes.receives, or lower MessageOptions::window");
  }
  memory_ = endpoint.protection_domain().allocate(slots * stride_);
  frames_ = memory_.bytes().data();
  std::vector<ReceiveRequest> requests;
  requests.reserve(slots);
  for (std::uint32_t slot = 0; slot < slots; ++slot) {
    requests.push_back(
        receive(memory_.slice(slot * stride_, FrameHeader::size + max_body)).with_id(first_id + slot));
  }
  method_ = endpoint.prepare_post_receive(requests);
  method_.execute().throw_if_failed();
}

Errc ReceiveRing::repost() noexcept {
  const std::uint32_t count = std::exchange(recycled_count_, 0);
  for (std::uint32_t index = 0; index < count; ++index) {
    const StatefulReceiveRequest request = method_.work_request(index);
    request.set_id(first_id + recycled_[index]);
    request.sge(0).set_address(reinterpret_cast<std::uintptr_t>(frame(recycled_[index])));
  }
  return method_.execute(0, count).code();
}

}  // namespace verbena::messages
