#include "endpoints/group_core.hpp"

#include <algorithm>
#include <vector>

#include "endpoints/endpoint_core.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"

namespace verbena::detail {

GroupCore::GroupCore(EndpointGroupBase& owner, GroupOptions options)
    : options_(std::move(options)), owner_(&owner), loop_(options_, [this] {
        EndpointGroupBase* const group = owner_;
        return group != nullptr ? group->on_progress() : 0;
      }) {
  if (const auto& shared = options_.shared_receives; shared && shared->low_water > shared->limits.receives) {
    base::fail(Errc::invalid_argument, "create an endpoint group",
               "low_water is {}, but there are only {} shared receives", shared->low_water,
               shared->limits.receives);
  }
  loop_.watch(events_.descriptor(), [this] { take_events(); });
}

GroupCore& GroupCore::live() {
  if (is_inherited()) {
    throw_error(Errc::closed, "use a group inherited through fork");
  }
  return *this;
}

EndpointGroupBase& GroupCore::open_owner(std::string_view operation) const {
  EndpointGroupBase* const owner = owner_;
  if (is_closed() || owner == nullptr) {
    throw Error(Errc::closed, operation, "the group is closed");
  }
  return *owner;
}

std::uint64_t GroupCore::add(std::weak_ptr<GroupMember> member) {
  const std::scoped_lock lock(members_mutex_);
  if (closed_) {
    throw Error(Errc::closed, "create an endpoint", "the group is closed");
  }
  members_.emplace(++last_key_, std::move(member));
  return last_key_;
}

void GroupCore::remove(std::uint64_t key, Errc closed) noexcept {
  loop_.forget_queue(key);
  const std::scoped_lock lock(members_mutex_);
  if (members_.erase(key) != 0 && closed_ && closed != Errc::none && close_result_ != Errc::peer_stalled) {
    close_result_ = closed;
  }
}

std::vector<std::shared_ptr<Endpoint>> GroupCore::endpoints() {
  // Looked at outside the lock: the last reference to a member may be dropped here.
  std::unique_lock lock(members_mutex_);
  const auto members = members_;
  lock.unlock();
  std::vector<std::shared_ptr<Endpoint>> found;
  for (const auto& [key, weak] : members) {
    const auto member = weak.lock();
    if (auto endpoint = member ? member->endpoint() : nullptr) {
      found.push_back(std::move(endpoint));
    }
  }
  return found;
}

std::shared_ptr<GroupMember> GroupCore::find(std::uint64_t key) {
  const std::scoped_lock lock(members_mutex_);
  const auto found = members_.find(key);
  return found != members_.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<Endpoint> GroupCore::create_endpoint() {
  std::shared_ptr<Endpoint> endpoint = open_owner("create an endpoint").make_endpoint();
  if (!endpoint) {
    throw Error(Errc::invalid_argument, "create an endpoint", "the factory is empty, or returned null");
  }
  EndpointCore::of(*endpoint).join(shared_from_this(), endpoint);
  return endpoint;
}

ConnectionId GroupCore::create_id(std::uint64_t key, ConnectionOptions options) {
  if (options.transports.empty()) {
    options.transports = options_.transports;
  }
  ConnectionId id(events_, options);
  id.set_context(key);
  loop_.start(shared_from_this());
  return id;
}

void GroupCore::take_events() {
  constexpr int most_in_a_round = 64;  // So that a storm of connections starves nothing else.
  for (int taken = 0; taken < most_in_a_round; ++taken) {
    const std::optional<ConnectionEvent> event = events_.get_event(Clock::duration::zero());
    if (!event) {
      return;
    }
    if (const auto member = find((event->listener ? event->listener : event->id).context());
        member && !closed_) {
      member->handle(*event);
    }
  }
}

GroupCore::DeviceResources& GroupCore::resources(const Device& device) {
  const auto found = std::ranges::find(devices_, device, &DeviceResources::device);
  return found != devices_.end() ? *found : devices_.emplace_back(DeviceResources{.device = device});
}

ProtectionDomain GroupCore::domain(const Device& device) {
  constexpr std::string_view operation = "get the group's protection domain";
  const std::scoped_lock lock(devices_mutex_);
  EndpointGroupBase& owner = open_owner(operation);
  DeviceResources& known = resources(device);
  if (!known.domain) {
    ProtectionDomain made = owner.create_protection_domain(device);
    if (!made || made.device() != device) {
      base::fail(Errc::invalid_argument, operation, "create_protection_domain() returned none of device {}",
                 device.name());
    }
    known.domain = std::move(made);
  }
  return known.domain;
}

Device GroupCore::only_device() const {
  const std::vector<Device> devices = Device::list(options_.transports);
  if (devices.size() != 1) {
    throw Error(Errc::invalid_argument, "describe memory to a group's peers",
                fmt::format("they may come through {} devices, such as {} and {}, and each has its own keys",
                            devices.size(), devices.front().name(), devices.back().name()),
                "pass their device to remote(), or narrow GroupOptions::transports");
  }
  return devices.front();
}

Buffer GroupCore::allocate(std::size_t size, const AllocateOptions& options) {
  // Adapters register the software device's memory like any other, but only there can a peer map it.
  const bool only_hardware = options_.transports.or_default() == Transport::hardware;
  const Device home = only_hardware ? Device::list(Transport::hardware).front() : Device::software();
  return Buffer::allocate(domain(home), size, options);
}

CompletionChannel GroupCore::completion_channel(const Device& device) {
  if (!loop_.is_threadless()) {
    return {};
  }
  const std::scoped_lock lock(devices_mutex_);
  DeviceResources& known = resources(device);
  if (!known.channel) {
    known.channel = CompletionChannel(device);
  }
  return known.channel;
}

SharedReceiveQueue GroupCore::shared_receives(const Device& device) {
  if (!options_.shared_receives) {
    return {};
  }
  std::unique_lock lock(devices_mutex_);
  DeviceResources& known = resources(device);
  lock.unlock();  // Only the loop touches the queue, and its set-up is the application's code.
  if (!known.shared_receives) {
    const SharedReceiveQueue queue(domain(device), options_.shared_receives->limits);
    if (options_.shared_receives->set_up) {
      options_.shared_receives->set_up(queue);
    }
    watch_low_water(queue);
    known.shared_receives = queue;
  }
  return known.shared_receives;
}

void GroupCore::watch_low_water(const SharedReceiveQueue& queue) {
  const SharedReceiveOptions& options = *options_.shared_receives;
  if (options.low_water == 0 || !options.on_low_water) {
    return;
  }
  queue.arm_low_water(options.low_water);
  loop_.watch(queue.descriptor(), [this, queue, &options] {
    try {
      if (!queue.wait_for_low_water(Clock::duration::zero())) {
        return;
      }
      // Armed first: otherwise messages could use up all that the callback posts, and raise no event.
      queue.arm_low_water(options.low_water);
    } catch (const Error&) {
      loop_.unwatch(queue.descriptor());
      throw;
    }
    options.on_low_water(queue);
  });
}

EndpointQueues GroupCore::create_queues(Endpoint& endpoint, const ConnectionId& id, const QueueSizes& sizes) {
  constexpr std::string_view operation = "create an endpoint's queues";
  const Device device = id.device();
  EndpointQueues queues{.shared_receives = shared_receives(device), .domain = domain(device), .id = id};
  const QueuePairLimits limits = fit_queue_sizes(device, sizes);
  const QueueAssignment assigned = open_owner(operation).create_completion_queue(
      endpoint, device, limits.sends + (queues.shared_receives ? 0 : limits.receives));
  queues.queue_pair = open_owner(operation).create_queue_pair(
      endpoint, id, queues.domain,
      {.send_completions = assigned.queue, .shared_receives = queues.shared_receives, .sizes = sizes});
  if (!queues.queue_pair || queues.queue_pair != id.queue_pair()) {
    throw Error(Errc::invalid_argument, operation, "create_queue_pair() returned none of this connection");
  }
  queues.domain = queues.queue_pair.protection_domain();
  queues.completions = queues.queue_pair.send_completion_queue();
  // A queue that create_queue_pair() put in its place may be anybody's.
  const bool replaced = assigned.use == QueueUse::exclusive && queues.completions != assigned.queue;
  queues.use = replaced ? QueueUse::shared : assigned.use;
  if (queues.use != QueueUse::dispatched && dynamic_cast<const ActiveEndpoint*>(&endpoint) != nullptr) {
    throw Error(Errc::invalid_argument, operation, "nothing would hand this ActiveEndpoint its completions",
                "make it with an ActiveEndpointGroup");
  }
  if (loop_.is_threadless() && queues.completions.channel() != completion_channel(device)) {
    throw Error(Errc::invalid_argument, operation, "arm() would miss the completion queue",
                "create it on the group's completion_channel()");
  }
  return queues;
}

void GroupCore::dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) noexcept {
  if (EndpointGroupBase* const owner = owner_) {
    loop_.reporter().guard("dispatch an event", [&] { owner->dispatch(endpoint, event); });
  }
}

void GroupCore::close_members(Ending ending) noexcept {
  {
    // With the first lock, no thread is inside create_protection_domain() once the group counts as closed.
    const std::scoped_lock lock(devices_mutex_, members_mutex_);
    closed_ = true;
  }
  // One at a time, since a list of them would need memory. None can join any more.
  const auto for_each_member = [this](auto action) {
    std::unique_lock lock(members_mutex_);
    for (auto next = members_.begin(); next != members_.end();) {
      const auto [key, weak] = *next;
      lock.unlock();
      if (const auto member = weak.lock()) {
        action(*member);
      }
      lock.lock();
      next = members_.upper_bound(key);
    }
  };
  for_each_member([](GroupMember& member) { member.start_close(); });
  for_each_member([ending](GroupMember& member) { member.finish_delivery(ending); });
  for_each_member([ending](GroupMember& member) { member.end(ending); });
  loop_.stop([this] { owner_.load()->on_close(); });
}

Errc GroupCore::close() noexcept {
  if (is_inherited()) {
    return Errc::none;
  }
  close_members(Ending::close);
  if (!loop_.is_inside()) {
    loop_.join();
  }
  return close_result_;
}

void GroupCore::disown() noexcept {
  if (is_inherited() || owner_ == nullptr) {
    return;
  }
  close_members(Ending::drop);
  loop_.join();
  owner_ = nullptr;
}

}  // namespace verbena::detail
