#include "messages/service.hpp"

#include "messages/channel_core.hpp"

namespace verbena::messages {
namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
constinit std::atomic<std::uint32_t> service_generation = UINT32_MAX;  // Of the process that has a service.
constinit std::atomic<std::uint32_t> exiting_generation = UINT32_MAX;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

/// Delivers what channels have accepted. Unlike an atexit() handler it runs after the destructors of all
/// statics, which may still send.
[[gnu::destructor(101)]] void linger_at_exit() noexcept {
  if (service_generation != base::fork_generation) {
    return;
  }
  exiting_generation = base::fork_generation;
  try {
    Service& service = Service::get();
    const std::vector<Service::Key> keys = service.keys();
    for (const auto step : {&detail::ChannelCore::start_lingering, &detail::ChannelCore::finish_lingering}) {
      for (const Service::Key key : keys) {
        if (const auto core = std::dynamic_pointer_cast<detail::ChannelCore>(service.find(key))) {
          (*core.*step)();
        }
      }
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the peers see a reset.
  }
}

}  // namespace

Service::Service() : Reactor("verbena-msgs") { service_generation = base::watch_forks(); }

Service& Service::get() { return base::per_process<Service>(); }
bool Service::is_exiting() noexcept { return exiting_generation == base::fork_generation; }

CompletionChannel Service::completion_channel(const Device& device) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = std::ranges::find(channels_, device, &CompletionChannel::device);
      found != channels_.end()) {
    return *found;
  }
  channels_.reserve(channels_.size() + 1);
  const CompletionChannel channel(device);
  serve(channel.descriptor(), [this, channel] {
    try {
      const std::optional<CompletionQueue> queue = channel.get_event(Clock::duration::zero());
      if (const auto client = queue ? find(queue->context()) : nullptr) {
        client->on_ready();
      }
      return true;
    } catch (const Error&) {  // The device is gone. Its connections hear of that through their own events.
      const std::scoped_lock relock(mutex_);
      std::erase(channels_, channel);
      return false;
    }
  });
  return channels_.emplace_back(channel);
}

}  // namespace verbena::messages
