#include "provider/hardware/fence_queue.hpp"

#include <algorithm>

#include "provider/hardware/post_chain.hpp"

namespace verbena::hardware {

FenceQueue::FenceQueue(std::uint32_t capacity, const QueuePairLimits& limits)
    : elements_each_(std::max({limits.send_elements, limits.read_elements, 1U})),
      bytes_each_(limits.inline_bytes),
      requests_(capacity),
      elements_(capacity * elements_each_),
      inline_data_(capacity * bytes_each_) {}

bool FenceQueue::is_fenced_off(const detail::SendWr& request) const noexcept {
  return has(SendFlags{request.flags}, SendFlags::fenced) && !provider::traits(request.opcode).is_send() &&
         answered_.load() != asked_;
}

void FenceQueue::push(const detail::SendWr& request) noexcept {
  const std::size_t place = (head_ + size_.load()) % requests_.size();
  detail::SendWr& copy = requests_[place] = request;
  detail::Sge* const elements = &elements_[place * elements_each_];
  if (request.element_count != 0) {
    copy.elements = elements;
    if (has(SendFlags{request.flags}, SendFlags::inlined)) {
      *elements = gather(request, inline_data_.data() + (place * bytes_each_));
      copy.element_count = 1;
    } else {
      std::ranges::copy(elements_of(request), elements);
    }
  }
  ++size_;
}

void FenceQueue::pop() noexcept {
  head_ = (head_ + 1) % requests_.size();
  --size_;
}

void FenceQueue::on_posted(const detail::SendWr& request) noexcept {
  asked_ += provider::traits(request.opcode).has_response() ? 1 : 0;
}

}  // namespace verbena::hardware
