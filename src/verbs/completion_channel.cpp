#include "verbena/verbs/completion_channel.hpp"

#include <array>

#include "provider/device.hpp"
#include "provider/internals.hpp"
#include "verbena/verbs/completion_queue.hpp"

namespace verbena {

using detail::Internals;

CompletionChannel::CompletionChannel(const Device& device)
    : Handle(Internals::live(device).create_completion_channel()) {}

std::optional<CompletionQueue> CompletionChannel::get_event(Timeout timeout) const {
  auto& channel = Internals::live(*this);
  if (auto queue = channel.get_event(timeout.is_zero() ? Deadline() : timeout.deadline())) {
    return Internals::wrap<CompletionQueue>(std::move(queue));
  }
  if (channel.is_closed()) {
    throw Error(Errc::closed, "wait for a completion event", "the channel is closed");
  }
  return std::nullopt;
}

int CompletionChannel::descriptor() const { return Internals::live(*this).descriptor(); }
Device CompletionChannel::device() const { return Internals::wrap<Device>(object().device()); }

void CompletionChannel::close() const noexcept {
  if (auto* channel = Internals::live_or_null(*this)) {
    channel->close();
  }
}

}  // namespace verbena
