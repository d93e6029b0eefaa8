#include "sockets/service.hpp"

#include <atomic>
#include <thread>

#include "base/cancellation.hpp"

namespace verbena::sockets {
namespace {

/// Events taken from one channel before the others get their turn.
constexpr int events_per_turn = 64;

constinit std::atomic<std::uint32_t> service_generation = UINT32_MAX;  // Of the process that has a service.

std::shared_ptr<Service::Member> find_member(base::Reactor::Key key) {
  return std::dynamic_pointer_cast<Service::Member>(Service::reactor().find(key));
}

/// Does what the kernel does for its own sockets: delivers what was written before the process ends. Unlike
/// an atexit() handler it runs after the destructors of all statics, which may still write and close.
[[gnu::destructor(101)]] void flush_sockets_at_exit() noexcept {
  if (service_generation != base::fork_generation) {
    return;
  }
  const base::CancellationGuard no_cancel;
  const Deadline began = Clock::now();
  try {
    for (auto keys = Service::reactor().keys();; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      std::erase_if(keys, [&](base::Reactor::Key key) {
        const auto member = find_member(key);
        return !member || member->is_ready_for_exit(began);
      });
      if (keys.empty()) {
        return;
      }
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the peers see a reset.
  }
}

}  // namespace

base::Reactor& Service::reactor() {
  struct Thread : base::Reactor {
    Thread() : Reactor("verbena-sockets") {}
  };
  return base::per_process<Thread>();
}

Service::Service() {
  reactor().serve(events_.descriptor(), [events = events_] {
    for (int turn = 0; turn < events_per_turn; ++turn) {
      const std::optional<ConnectionEvent> event = events.get_event(Clock::duration::zero());
      if (!event) {
        break;
      }
      if (const auto member = find_member((event->listener ? event->listener : event->id).context())) {
        member->on_connection_event(*event);
      }
    }
    return true;
  });
  service_generation = base::watch_forks();
}

DeviceShare Service::share_for(const Device& device) {
  const std::scoped_lock lock(mutex_);
  for (const DeviceShare& share : shares_) {
    if (share.domain.device() == device) {
      return share;
    }
  }
  const DeviceShare share{.domain = ProtectionDomain(device), .channel = CompletionChannel(device)};
  shares_.reserve(shares_.size() + 1);
  reactor().serve(share.channel.descriptor(), [this, channel = share.channel] {
    for (int turn = 0; turn < events_per_turn; ++turn) {
      std::optional<CompletionQueue> queue;
      try {
        queue = channel.get_event(Clock::duration::zero());
      } catch (const Error&) {  // The device is gone. Its connections hear of that through their own events.
        const std::scoped_lock relock(mutex_);
        std::erase_if(shares_, [&](const DeviceShare& other) { return other.channel == channel; });
        return false;
      }
      if (!queue) {
        break;
      }
      if (const auto member = find_member(queue->context())) {
        member->on_completion_event();
      }
    }
    return true;
  });
  return shares_.emplace_back(share);
}

}  // namespace verbena::sockets
