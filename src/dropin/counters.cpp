#include "dropin/counters.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/kernel.hpp"
#include "base/random.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/session/names.hpp"
#include "provider/software/session/watch.hpp"

namespace verbena::dropin {
namespace {

constexpr std::string_view counter_names = "counters/qp/";

/// Nothing is cut into packets here, so their number is the least that an adapter would need.
Flow flow_of(std::uint64_t bytes, std::uint64_t messages, std::uint64_t mtu) noexcept {
  return {.bytes = bytes, .packets = std::max(messages, (bytes + mtu - 1) / mtu)};
}

/// What the queue pairs of one block of numbers have carried with the peers in one other.
struct Tally {
  static constexpr std::uint32_t elsewhere = 0;  // No block has this number.

  void add(const Tally& now, const Tally& before) noexcept {
    for (Flow Tally::* const flow : {&Tally::pushed, &Tally::fetched, &Tally::received}) {
      this->*flow += {(now.*flow).bytes - (before.*flow).bytes, (now.*flow).packets - (before.*flow).packets};
    }
  }

  std::uint32_t block = 0;
  std::uint32_t peers_block = elsewhere;  // Unless they are connected on this host.
  Flow pushed{};                          // By sends and writes.
  Flow fetched{};                         // By reads and atomics.
  Flow received{};
};

Tally tally_of(const QueuePair& queue_pair) noexcept {
  const QueuePairCounters counters = queue_pair.core->counters();
  const std::uint64_t fetched = std::min(queue_pair.bytes_fetched.load(), counters.bytes_sent);
  const std::uint64_t receives = counters.receives_posted - counters.receives_outstanding;
  const std::uint64_t mtu = queue_pair.adapter().limits().mtu;
  return {.pushed = flow_of(counters.bytes_sent - fetched, counters.sends_posted, mtu),
          .fetched = flow_of(fetched, 0, mtu),
          .received = flow_of(counters.bytes_received, std::min(receives, counters.bytes_received), mtu)};
}

/// This process's part of one adapter's counters. The device's lock guards it.
class OwnTraffic {
 public:
  static OwnTraffic& of(const Adapter& adapter) {
    struct All {
      std::vector<OwnTraffic> adapters{Adapter::all().size()};
    };
    return base::per_process<All>().adapters[adapter.index];
  }

  void follow(const QueuePair& queue_pair, std::uint32_t peers_block) {
    if (!door_) {
      open_door(queue_pair);
    }
    const Blocks blocks(software::Directory::block_of(queue_pair.core->number()), peers_block);
    Tally& tally =
        tallies_.try_emplace(blocks, Tally{.block = blocks.first, .peers_block = peers_block}).first->second;
    Followed& followed = followed_.try_emplace(&queue_pair, Followed{.tally = &tally}).first->second;
    followed.catch_up(queue_pair);
    followed.tally = &tally;
  }

  void forget(const QueuePair& queue_pair) noexcept {
    if (const auto entry = followed_.extract(&queue_pair)) {
      entry.mapped().catch_up(queue_pair);
    }
  }

 private:
  using Blocks = std::pair<std::uint32_t, std::uint32_t>;

  struct Followed {
    void catch_up(const QueuePair& queue_pair) noexcept {
      const Tally now = tally_of(queue_pair);
      tally->add(now, std::exchange(counted, now));
    }

    Tally* tally;
    Tally counted{};
  };

  void open_door(const QueuePair& queue_pair) {
    base::Descriptor socket =
        software::names::listen_as(fmt::format("{}{}/{}", counter_names, queue_pair.adapter().settings->name,
                                               base::random_nonzero<std::uint32_t>()));
    watch_.emplace(queue_pair.device(), [this](base::Reactor::Timer /*why*/) { answer(); });
    if (socket) {
      watch_->watch_socket(socket,
                           EPOLLIN | EPOLLET);  // So a caller that cannot be taken keeps no thread busy.
      door_ = std::move(socket);
    }
  }

  void answer() noexcept {
    const auto accept = [this] {
      return kernel::accept4(door_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    };
    while (const base::Descriptor caller = base::Descriptor::try_open(accept)) {
      if (software::names::is_same_user(caller)) {
        for (auto& [queue_pair, followed] : followed_) {
          followed.catch_up(*queue_pair);
        }
        for (const auto& [blocks, tally] : tallies_) {
          ::send(caller.get(), &tally, sizeof tally, MSG_NOSIGNAL);
        }
      }
    }
  }

  std::map<Blocks, Tally> tallies_;
  std::unordered_map<const QueuePair*, Followed> followed_;
  base::Descriptor door_;
  std::optional<software::Watch> watch_;
};

/// The latest that this process has heard of each tally.
struct HeardTallies {
  /// `process` is a device's name, a slash and a number.
  void ask(const std::string& process) {
    const Deadline deadline = Clock::now() + std::chrono::seconds(1);  // It may be stopped.
    base::Descriptor socket;
    if (software::names::call(std::string(counter_names) + process, socket) !=
        software::names::Answer::connected) {
      return;
    }
    for (Tally tally; base::wait_readable(socket.get(), deadline) &&
                      ::recv(socket.get(), &tally, sizeof tally, 0) == sizeof tally;) {
      latest[{process, tally.block, tally.peers_block}] = tally;
    }
  }

  std::mutex mutex;
  std::map<std::tuple<std::string, std::uint32_t, std::uint32_t>, Tally> latest;
};

}  // namespace

void count_traffic(const QueuePair& queue_pair, std::uint32_t local_peer) {
  OwnTraffic::of(queue_pair.adapter()).follow(queue_pair, software::Directory::block_of(local_peer));
}

void stop_counting(const QueuePair& queue_pair) noexcept {
  OwnTraffic::of(queue_pair.adapter()).forget(queue_pair);
}

Traffic traffic_of(const Adapter& adapter) {
  const std::vector<std::string> listed = software::names::list(counter_names);
  HeardTallies& heard = base::per_process<HeardTallies>();
  const std::scoped_lock lock(heard.mutex);
  for (const std::string& process : std::set(listed.begin(), listed.end())) {
    heard.ask(process);
  }
  Traffic traffic;
  Tally with_local_peers;
  std::set<std::uint32_t> blocks;
  for (const auto& [key, tally] : heard.latest) {
    if (std::get<std::string>(key).starts_with(adapter.settings->name + '/')) {
      blocks.insert(tally.block);
      traffic.out += tally.pushed;
      traffic.in += tally.fetched;
      (tally.peers_block == Tally::elsewhere ? traffic.in : with_local_peers.received) += tally.received;
    }
  }
  // On one host a read or a write may pass its target by, so that is counted from what its peer says. The
  // target's own count of receives is a part of the same, and stands in for a peer that was not heard.
  for (const auto& [key, tally] : heard.latest) {
    if (blocks.contains(tally.peers_block)) {
      traffic.out += tally.fetched;
      with_local_peers.pushed += tally.pushed;
    }
  }
  traffic.in += {std::max(with_local_peers.pushed.bytes, with_local_peers.received.bytes),
                 std::max(with_local_peers.pushed.packets, with_local_peers.received.packets)};
  return traffic;
}

}  // namespace verbena::dropin
