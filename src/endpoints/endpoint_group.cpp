#include "verbena/endpoints/endpoint_group.hpp"

#include "endpoints/endpoint_core.hpp"
#include "endpoints/group_core.hpp"

// A call that runs callbacks first copies core_, since one of them may destroy the group.

namespace verbena {

EndpointGroupBase::EndpointGroupBase(GroupOptions options)
    : core_(base::make_owned<detail::GroupCore>(*this, std::move(options))) {}

std::vector<std::shared_ptr<Endpoint>> EndpointGroupBase::any_endpoints() const {
  return core_->live().endpoints();
}

EndpointGroupBase::~EndpointGroupBase() { close_for_destruction(); }

CloseResult EndpointGroupBase::close() noexcept { return std::shared_ptr(core_)->close(); }
void EndpointGroupBase::close_for_destruction() noexcept { core_->disown(); }
bool EndpointGroupBase::is_closed() const noexcept { return core_->is_closed(); }
bool EndpointGroupBase::is_threadless() const noexcept { return core_->loop().is_threadless(); }

std::chrono::milliseconds EndpointGroupBase::event_timeout() const noexcept {
  return core_->loop().event_timeout();
}

Buffer EndpointGroupBase::allocate(std::size_t size, const AllocateOptions& options) {
  return core_->live().allocate(size, options);
}

Buffer EndpointGroupBase::register_memory(MemorySpan memory, const RegisterOptions& options) {
  if (is_closed()) {
    throw Error(Errc::closed, "register memory", "the group is closed");
  }
  return Buffer::wrap(memory, options);
}

RemoteBuffer EndpointGroupBase::remote(const Slice& slice, const Device& device) {
  return protection_domain(device ? device : core_->live().only_device()).remote(slice);
}

ProtectionDomain EndpointGroupBase::protection_domain(const Device& device) {
  return core_->live().domain(device);
}

std::size_t EndpointGroupBase::progress() { return std::shared_ptr(core_)->live().loop().progress(); }
bool EndpointGroupBase::arm() { return core_->live().loop().arm(true); }

bool detail::arm_in_shared_loop(EndpointGroupBase& group) {
  return GroupCore::of(group)->live().loop().arm(false);
}

int EndpointGroupBase::descriptor() const { return core_->live().loop().descriptor(); }

ProtectionDomain EndpointGroupBase::create_protection_domain(const Device& device) {
  return ProtectionDomain(device);
}

QueueAssignment EndpointGroupBase::create_completion_queue(Endpoint& endpoint, const Device& device,
                                                           std::uint32_t capacity) {
  if (const SharedReceiveQueue shared = core_->shared_receives(device)) {
    capacity += shared.limits().receives;  // One endpoint may use them all.
  }
  CompletionQueueOptions options{.capacity = capacity, .channel = completion_channel(device)};
  if (const auto protocol = detail::EndpointCore::of(endpoint).protocol(); protocol && !options.channel) {
    protocol->watch_queue(device, options);
  }
  return {.queue = CompletionQueue(device, options), .use = QueueUse::exclusive};
}

// NOLINTBEGIN(performance-unnecessary-value-param): overrides change the options.
QueuePair EndpointGroupBase::create_queue_pair(Endpoint& /*endpoint*/, const ConnectionId& id,
                                               const ProtectionDomain& domain, QueuePairOptions options) {
  return id.create_queue_pair(domain, options);
}
// NOLINTEND(performance-unnecessary-value-param)

void EndpointGroupBase::dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) {
  run_hook(*endpoint, event);
}

void EndpointGroupBase::run_hook(Endpoint& endpoint, EventType event) noexcept {
  detail::EndpointCore::run_hook(endpoint, event);
}

CompletionChannel EndpointGroupBase::completion_channel(const Device& device) {
  return core_->live().completion_channel(device);
}

void EndpointGroupBase::start_thread(std::string name, std::function<void()> body,
                                     const std::vector<unsigned>& cpus) {
  core_->live().loop().start_thread(std::move(name), std::move(body), cpus, core_);
}

std::shared_ptr<Endpoint> EndpointGroupBase::create_any_endpoint() { return core_->live().create_endpoint(); }

}  // namespace verbena
