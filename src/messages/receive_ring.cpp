#include "messages/receive_ring.hpp"

#include <vector>

#include "base/errors.hpp"

namespace verbena::messages {

ReceiveRing::ReceiveRing(const Endpoint& endpoint, std::uint32_t slots, std::uint32_t max_body)
    : stride_(frame_stride(max_body)) {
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
    requests.push_back(receive(memory_.slice(slot * stride_, FrameHeader::size + max_body)).with_id(slot));
  }
  method_ = endpoint.prepare_post_receive(requests);
  method_.execute().throw_if_failed();
}

}  // namespace verbena::messages
