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
  const Deadline deadline = timeout.deadline();
  std::array watched{pollfd{.fd = channel.descriptor(), .events = POLLIN, .revents = 0},
                     pollfd{.fd = channel.closed_signal().descriptor(), .events = POLLIN, .revents = 0}};
  while (!channel.is_closed()) {
    if (auto queue = channel.take_event()) {
      return Internals::wrap<CompletionQueue>(std::move(queue));
    }
    if (!base::poll_until(watched, deadline)) {
      return std::nullopt;
    }
    if ((watched.front().revents & (POLLERR | POLLHUP)) != 0) {
      throw Error(Errc::device_failure, "wait for a completion event", "the device has been removed");
    }
  }
  throw Error(Errc::closed, "wait for a completion event", "the channel is closed");
}

int CompletionChannel::descriptor() const { return Internals::live(*this).descriptor(); }
Device CompletionChannel::device() const { return Internals::wrap<Device>(object().device()); }

void CompletionChannel::close() const noexcept {
  if (auto* channel = Internals::live_or_null(*this)) {
    channel->close();
  }
}

}  // namespace verbena
