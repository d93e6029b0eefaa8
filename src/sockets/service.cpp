#include "sockets/service.hpp"

#include <sys/epoll.h>

#include <atomic>
#include <functional>
#include <thread>

#include "base/cancellation.hpp"

namespace verbena::sockets {
namespace {

/// Events taken from one channel before the others get their turn.
constexpr int events_per_turn = 64;

constinit std::atomic<const Service*> latest_service = nullptr;

std::shared_ptr<Service::Member> find_member(base::Reactor::Key key) {
  return std::static_pointer_cast<Service::Member>(Service::reactor().find(key));
}

/// Takes the events of one channel.
class ChannelReader final : public Service::Member {
 public:
  /// Handles one event, and returns false if there was none.
  using Step = std::function<bool(const ChannelReader&)>;

  static void start(int descriptor, Step step) {
    const auto reader = std::make_shared<ChannelReader>(std::move(step));
    Service::reactor().add(*reader);
    try {
      Service::reactor().watch(*reader, descriptor, EPOLLIN);
    } catch (...) {
      Service::reactor().remove(*reader);
      throw;
    }
  }
  explicit ChannelReader(Step step) noexcept : step_(std::move(step)) {}

 private:
  void on_ready() override {
    for (int turn = 0; turn < events_per_turn && step_(*this); ++turn) {
    }
  }

  Step step_;
};

/// Does what the kernel does for its own sockets: delivers what was written before the process ends. Unlike
/// an atexit() handler it runs after the destructors of all statics, which may still write and close.
[[gnu::destructor(101)]] void flush_sockets_at_exit() noexcept {
  const Service* service = latest_service.load();
  if (service == nullptr || service->is_inherited()) {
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
  ChannelReader::start(events_.descriptor(), [events = events_](const ChannelReader&) {
    const std::optional<ConnectionEvent> event = events.get_event(Clock::duration::zero());
    if (const auto member =
            event ? find_member((event->listener ? event->listener : event->id).context()) : nullptr) {
      member->on_connection_event(*event);
    }
    return event.has_value();
  });
  latest_service.store(this);
}

DeviceShare Service::share_for(const Device& device) {
  const std::scoped_lock lock(mutex_);
  for (const DeviceShare& share : shares_) {
    if (share.domain.device() == device) {
      return share;
    }
  }
  const DeviceShare share{.domain = ProtectionDomain(device), .channel = CompletionChannel(device)};
  const int descriptor = share.channel.descriptor();
  shares_.reserve(shares_.size() + 1);
  ChannelReader::start(descriptor, [this, descriptor, channel = share.channel](const ChannelReader& reader) {
    std::optional<CompletionQueue> queue;
    try {
      queue = channel.get_event(Clock::duration::zero());
    } catch (const Error&) {  // The device is gone. Its connections hear of that through their own events.
      reactor().unwatch(descriptor);
      reactor().remove(reader);
      const std::scoped_lock relock(mutex_);
      std::erase_if(shares_, [&](const DeviceShare& other) { return other.channel == channel; });
    }
    if (const auto member = queue ? find_member(queue->context()) : nullptr) {
      member->on_completion_event();
    }
    return queue.has_value();
  });
  return shares_.emplace_back(share);
}

}  // namespace verbena::sockets
