#include "dropin/counters.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_set>
#include <vector>

#include "base/kernel.hpp"
#include "base/random.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/session/names.hpp"
#include "provider/software/session/watch.hpp"

namespace verbena::dropin {
namespace {

std::string counter_names(const Adapter& adapter) { return "counters/qp/" + adapter.settings->name + '/'; }

// Nothing is cut into packets here, so their number is the least that an adapter would need.
Traffic traffic_through(const QueuePair& queue_pair) noexcept {
  const QueuePairCounters counters = queue_pair.core->counters();
  const std::uint64_t fetched = std::min(queue_pair.bytes_fetched.load(), counters.bytes_sent);
  const std::uint64_t mtu = queue_pair.adapter().limits().mtu;
  Traffic traffic{.bytes_out = counters.bytes_sent - fetched, .bytes_in = counters.bytes_received + fetched};
  traffic.packets_out = std::max(counters.sends_posted, (traffic.bytes_out + mtu - 1) / mtu);
  traffic.packets_in =
      std::max(counters.receives_posted - counters.receives_outstanding + counters.requests_served,
               (traffic.bytes_in + mtu - 1) / mtu);
  return traffic;
}

/// This process's part of one adapter's counters. The device's lock guards it.
struct OwnTraffic {
  static OwnTraffic& of(const Adapter& adapter) {
    struct All {
      std::vector<OwnTraffic> adapters{Adapter::all().size()};
    };
    return base::per_process<All>().adapters[adapter.index];
  }

  void open_door(software::Device& device, const std::string& name) {
    base::Descriptor socket = software::names::listen_as(name);
    watch.emplace(device, [this](base::Reactor::Timer /*why*/) { answer(); });
    if (socket) {
      watch->watch_socket(socket,
                          EPOLLIN | EPOLLET);  // So a caller that cannot be taken keeps no thread busy.
      door = std::move(socket);
    }
  }

  void answer() const {
    const auto accept = [this] {
      return kernel::accept4(door.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    };
    while (const base::Descriptor caller = base::Descriptor::try_open(accept)) {
      if (software::names::is_same_user(caller)) {
        Traffic total = of_destroyed;
        for (const QueuePair* queue_pair : queue_pairs) {
          total += traffic_through(*queue_pair);
        }
        ::send(caller.get(), &total, sizeof total, MSG_NOSIGNAL);
      }
    }
  }

  std::unordered_set<const QueuePair*> queue_pairs;
  Traffic of_destroyed;
  base::Descriptor door;
  std::optional<software::Watch> watch;
};

struct Answers {
  std::mutex mutex;
  std::map<std::string, Traffic> latest;  // By the names that were called.
};

}  // namespace

Traffic& Traffic::operator+=(const Traffic& other) noexcept {
  bytes_out += other.bytes_out;
  bytes_in += other.bytes_in;
  packets_out += other.packets_out;
  packets_in += other.packets_in;
  return *this;
}

void start_counting(const QueuePair& queue_pair) {
  OwnTraffic& own = OwnTraffic::of(queue_pair.adapter());
  if (!own.door) {
    own.open_door(queue_pair.device(), counter_names(queue_pair.adapter()) +
                                           std::to_string(base::random_nonzero<std::uint32_t>()));
  }
  own.queue_pairs.insert(&queue_pair);
}

// NOLINTNEXTLINE(bugprone-exception-escape): start_counting() has made the table.
void stop_counting(const QueuePair& queue_pair) noexcept {
  OwnTraffic& own = OwnTraffic::of(queue_pair.adapter());
  own.queue_pairs.erase(&queue_pair);
  if (queue_pair.core) {
    own.of_destroyed += traffic_through(queue_pair);
  }
}

Traffic traffic_of(const Adapter& adapter) {
  constexpr std::chrono::seconds patience{1};  // A process may be stopped.
  const std::string prefix = counter_names(adapter);
  const std::vector<std::string> listed = software::names::list(prefix);
  Answers& answers = base::per_process<Answers>();
  const std::scoped_lock lock(answers.mutex);
  for (const std::string& process : std::set(listed.begin(), listed.end())) {
    base::Descriptor socket;
    if (Traffic traffic;
        software::names::call(prefix + process, socket) == software::names::Answer::connected &&
        base::wait_readable(socket.get(), Clock::now() + patience) &&
        ::recv(socket.get(), &traffic, sizeof traffic, 0) == sizeof traffic) {
      answers.latest[prefix + process] = traffic;
    }
  }
  Traffic total;
  for (const auto& [name, traffic] : answers.latest) {
    total += name.starts_with(prefix) ? traffic : Traffic();
  }
  return total;
}

}  // namespace verbena::dropin
