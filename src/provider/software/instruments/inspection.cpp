#include "provider/software/instruments/inspection.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "provider/software/connect/cm_id.hpp"
#include "provider/software/device.hpp"
#include "supervision/status.hpp"

namespace verbena::software {
namespace {

using supervision::QueuePairStatus;

class Inspection {
 public:
  explicit Inspection(Device& device) : device_(device) {}

  supervision::DeviceStatus run() && {
    status_.identity = reinterpret_cast<std::uintptr_t>(&device_);
    status_.name = device_.description().name;
    for (const std::uint32_t number : device_.port().numbers()) {
      add_queue_pair(*device_.port().find(number));
    }
    for (const CmId* listener : device_.manager().listeners()) {
      status_.listeners.push_back(listener->path().local.to_string());
    }
    std::ranges::sort(status_.regions, {}, &supervision::RegionStatus::address);
    std::ranges::sort(status_.listeners);
    return std::move(status_);
  }

 private:
  void add_queue_pair(const QueuePair& queue_pair) {
    QueuePairStatus& status = status_.queue_pairs.emplace_back();
    const bool is_datagram = dynamic_cast<const DatagramQueuePair*>(&queue_pair) != nullptr;
    const char* const connected = queue_pair.is_reliable() ? "RC" : "UC";
    status.type = is_datagram ? "UD" : connected;
    const Engine* seen = nullptr;
    queue_pair.look([&](const Engine& engine, const Link* link) {
      seen = &engine;
      describe(engine, status);
      if (link != nullptr && !is_datagram) {
        status.transport = link->polls_socket() ? "tcp" : "shm";
        status.peer_address = engine.peer_name();
      }
    });
    if (const std::optional<QueuePairAddress> peer = device_.port().peer_of(status.number)) {
      const bool is_here = status.transport == "shm" || device_.port().directory().is_local(peer->host);
      status.peer = peer->number;
      status.peer_address = is_here ? "" : peer->host.to_string();
      status.peer_door = is_here ? Directory::door_of(peer->number) : "";
    }
    // These stay as they are for the queue pair's life, and so need no lock of its.
    status.send_queue = add_completion_queue(seen->send_completions());
    status.receive_queue = add_completion_queue(seen->receive_completions());
    add_regions(seen->keys());
    add_regions(seen->receive_keys());
  }

  static void describe(const Engine& engine, QueuePairStatus& status) {
    const QueuePairCounters counters = engine.counters();
    status.number = engine.number();
    status.state = name_of(engine.verbs_state());
    status.failure = engine.error() ? engine.error()->code().message() : "";  // Its full text may name a key.
    status.outstanding = engine.posted() - engine.done();
    status.oldest_microseconds = static_cast<std::uint64_t>(counters.oldest_request_age.count());
    for (Position position = engine.done(); position != engine.posted() && !status.needs_receive;
         ++position) {
      status.needs_receive = traits(engine.request(position).opcode()).uses_receive;
    }
    status.owes_completion = engine.owes_completion();
    status.receives_missed = counters.receiver_not_ready;
    status.shares_receives = engine.shared_receives() != nullptr;
    status.receives =
        status.shares_receives ? engine.shared_receives()->available() : engine.receives_available();
    status.posts = counters.sends_posted + counters.receives_posted;
    status.bytes_sent = counters.bytes_sent;
    status.bytes_received = counters.bytes_received;
  }

  std::uint32_t add_completion_queue(CompletionQueue& queue) {
    const auto [entry, is_new] = completion_queues_.try_emplace(&queue, completion_queues_.size());
    if (is_new) {
      const CompletionQueue::Standing standing = queue.standing();
      status_.completion_queues.push_back({.depth = standing.capacity,
                                           .waiting = standing.entries,
                                           .is_armed = standing.is_armed,
                                           .has_overflowed = queue.has_overflowed()});
    }
    return entry->second;
  }

  void add_regions(const KeyTable& keys) {
    if (!domains_.insert(&keys).second) {
      return;
    }
    keys.for_each_region([this](const Registration& region) {
      supervision::RegionStatus& status = status_.regions.emplace_back();
      status.address = region.address;
      status.length = region.length;
      for (const Access right :
           {Access::local_write, Access::remote_write, Access::remote_read, Access::remote_atomic}) {
        if (has(region.access, right)) {
          status.rights.emplace_back(name_of(right));
        }
      }
    });
  }

  Device& device_;
  supervision::DeviceStatus status_;
  std::map<const CompletionQueue*, std::uint32_t> completion_queues_;
  std::set<const KeyTable*> domains_;
};

}  // namespace

std::string inspect(DeviceCore& core) { return to_answer(Inspection(static_cast<Device&>(core)).run()); }

}  // namespace verbena::software
