#include "support/verbs/side.hpp"

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include "support/patterns.hpp"

namespace verbena::test {
namespace {

ConnectionOptions on_transport(ConnectionOptions options, Transport transport) {
  if (options.transports.empty()) {
    options.transports = transport;
  }
  return options;
}

ConnectionEvent checked_event(ConnectionEvent event, EventType type) {
  if (event.type != type) {
    throw std::runtime_error("expected " + std::string(to_string(type)) + ", but got " +
                             std::string(to_string(event.type)) + ": " +
                             (event.error ? event.error->what() : ""));
  }
  return event;
}

}  // namespace

struct Side::Block {
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    region.deregister();
    std::free(storage);
  }

  MemoryRegion region;
  void* storage = nullptr;
};

Side Side::resolve(const Target& target, const Address& address, const SideOptions& options) {
  const EventChannel reports = EventChannel::create();
  const ConnectionId connection(reports, on_transport(options.connection, target.client));
  connection.resolve_address(address, patience);
  await_event(reports, EventType::address_resolved);
  connection.resolve_route();
  await_event(reports, EventType::route_resolved);
  return {reports, connection, options};
}

Side Side::dial(const Target& target, std::uint16_t port, const SideOptions& options) {
  Side client = resolve(target, target.address(port), options);
  client.id.connect(patience, options.parameters);
  client.await(EventType::established);
  return client;
}

Side::Side(EventChannel reports, ConnectionId connection, const SideOptions& options)
    : events(std::move(reports)),
      id(std::move(connection)),
      domain(options.domain ? options.domain : ProtectionDomain(id.device())),
      channel(id.device()),
      placement_(options.placement) {
  QueuePairOptions wanted = options.queue;
  const QueuePairLimits sizes = fit_queue_sizes(id.device(), wanted.sizes);
  // An adapter may round the queues up.
  const auto provide = [&](CompletionQueue& completions, std::uint32_t slots) {
    if (!completions) {
      completions = CompletionQueue(id.device(), {.capacity = 2 * slots + 16, .channel = channel});
    }
    return completions;
  };
  sends = provide(wanted.send_completions, sizes.sends);
  receives = provide(wanted.receive_completions, sizes.receives);
  queue = id.create_queue_pair(domain, wanted);
}

MemoryRegion Side::memory(std::size_t size, Access access) {
  Block& block = *blocks_.emplace_back(std::make_shared<Block>());
  if (placement_ == Placement::allocated) {
    block.region = domain.allocate(size, {.access = access});
  } else {
    block.storage = std::calloc(size, 1);
    block.region = domain.register_memory({static_cast<std::byte*>(block.storage), size}, {.access = access});
  }
  return block.region;
}

MemoryRegion Side::pattern(std::size_t size, std::uint64_t seed, Access access) {
  MemoryRegion region = memory(size, access);
  fill_pattern(region.bytes(), seed);
  return region;
}

WorkCompletion Side::next_send() const { return next_completion(sends); }

WorkCompletion Side::next_receive() const { return next_completion(receives); }

WorkCompletion Side::run(const SendRequest& request) const {
  post(request.signaled());
  const WorkCompletion completion = next_send();
  completion.throw_if_failed();
  return completion;
}

ConnectionEvent Side::await(EventType type) const { return await_event(events, type); }

ConnectionEvent Side::await_end() const {
  ConnectionEvent event = next_event(events);
  if (event.type == EventType::queue_pair_error) {
    event = next_event(events);
  }
  return checked_event(std::move(event), EventType::disconnected);
}

bool Side::fails() const {
  return eventually([this] { return queue.state() == QueuePairState::error; });
}

Listener::Listener(const Target& target, const ConnectionOptions& options, std::uint16_t port)
    : id(events, on_transport(options, target.server)) {
  id.bind(target.address(port));
  id.listen();
}

Side Listener::next_request(const SideOptions& options) const {
  return {events, await_event(events, EventType::connect_request).id, options};
}

Side Listener::accept(const SideOptions& options) const {
  Side server = next_request(options);
  server.id.accept(options.parameters);
  server.await(EventType::established);
  return server;
}

Pair connect_pair(const Target& target, const SideOptions& client, const SideOptions& server) {
  const Listener listener(target, server.connection);
  Pair pair;
  pair.client = Side::resolve(target, target.address(listener.port()), client);
  pair.client.id.connect(patience, client.parameters);
  pair.server = listener.accept(server);
  pair.client.await(EventType::established);
  return pair;
}

ConnectionEvent next_event(const EventChannel& events) {
  std::optional<ConnectionEvent> event = events.get_event(patience);
  if (!event) {
    throw std::runtime_error("no connection event came");
  }
  return std::move(*event);
}

ConnectionEvent await_event(const EventChannel& events, EventType type) {
  return checked_event(next_event(events), type);
}

WorkCompletion next_completion(const CompletionQueue& queue, WaitMode mode) {
  WorkCompletion completion;
  const Deadline deadline = Clock::now() + patience;
  queue.wait({&completion, 1}, deadline, mode).throw_if_failed();
  // A wait polls once more when its time is up, which would hide a lost wake-up.
  if (Clock::now() >= deadline) {
    throw std::runtime_error("a completion did not end the wait for it");
  }
  return completion;
}

std::vector<WorkCompletion> drain(const CompletionQueue& queue) {
  std::vector<WorkCompletion> all;
  for (WorkCompletion next; queue.poll({&next, 1}).throw_if_failed() == 1;) {
    all.push_back(next);
  }
  return all;
}

void hand_over(const Side& from, const Side& to) {
  to.post(receive());
  from.run(send({}));
  to.next_receive().throw_if_failed();
}

std::uint64_t load_word(const MemoryRegion& region, std::size_t offset) {
  std::uint64_t value = 0;
  std::memcpy(&value, region.data() + offset, sizeof value);
  return value;
}

void store_word(const MemoryRegion& region, std::uint64_t value, std::size_t offset) {
  std::memcpy(region.data() + offset, &value, sizeof value);
}

std::string to_line(const RemoteBuffer& remote) {
  return std::to_string(remote.address) + ' ' + std::to_string(remote.key) + ' ' +
         std::to_string(remote.length);
}

RemoteBuffer remote_from_line(const std::string& line) {
  RemoteBuffer remote;
  if (!(std::istringstream(line) >> remote.address >> remote.key >> remote.length)) {
    throw std::runtime_error("'" + line + "' is not a remote buffer");
  }
  return remote;
}

}  // namespace verbena::test
