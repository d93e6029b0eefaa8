#include "provider/software/connect/port.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "provider/software/shm/shm_link.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {
namespace {

/// Block 0 has InfiniBand's special numbers, and the last has that of multicast.
constexpr std::uint32_t last_block = 4094;
/// For each queue pair. Only one is wanted; the others are from peers that have been given up.
constexpr std::size_t most_held_calls = 4;
/// The depths that matter are the queue pair's own.
constexpr std::uint8_t any_depth = 128;

std::uint16_t port_of_block(std::uint32_t block) noexcept {
  return static_cast<std::uint16_t>(Port::tcp_port_base + block);
}

}  // namespace

std::string QueuePairAddress::to_string() const {
  return fmt::format("queue pair {:#x}{}", number, host == Host::local() ? "" : " on " + host.to_string());
}

void Port::claim_block() {
  device();
  const bool is_networked = Host::is_networked();
  const ConnectionOptions options{.transports = is_networked ? TransportSet(Transport::shm) | Transport::tcp
                                                             : Transport::shm};
  const auto first = base::random_nonzero<std::uint32_t>() % last_block;
  for (std::uint32_t tried = 0; tried < last_block; ++tried) {
    const std::uint32_t block = 1 + ((first + tried) % last_block);
    try {
      auto listener = base::make_owned<Listener>(Host::local().with_port(port_of_block(block)), options,
                                                 !is_networked, shm::PortSpace::queue_pairs);
      listener->listen(
          [this](const std::shared_ptr<provider::Connection>& connection, const PrivateData& data) {
            on_call(std::static_pointer_cast<Connection>(connection), data);
          });
      blocks_.push_back(std::move(listener));
    } catch (const Error& error) {
      if (error.code() != Errc::address_in_use) {
        throw;
      }
      continue;
    }
    for (std::uint32_t index = block_size; index > 0; --index) {
      free_numbers_.push_front((block * block_size) + index - 1);
    }
    return;
  }
  throw Error(Errc::limit_reached, "number a queue pair",
              "the processes of this host have all 4,094 blocks of numbers");
}

std::uint32_t Port::take_number() {
  const std::scoped_lock lock(mutex_);
  if (free_numbers_.size() < block_size / 4) {
    claim_block();
  }
  const std::uint32_t number = free_numbers_.front();
  entries_.emplace(number, Entry());
  free_numbers_.pop_front();
  return number;
}

void Port::release_number(std::uint32_t number) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto node = entries_.extract(number);
  for (const HeldCall& call : node.mapped().held) {
    call.connection->reject({});
    call.connection->close();
  }
  try {
    free_numbers_.push_back(number);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the number is not used again.
  }
}

void Port::set_datagram_handler(DatagramHandler handler) {
  const std::scoped_lock lock(mutex_);
  on_datagram_call_ = std::move(handler);
}

std::shared_ptr<Connection> Port::open(QueuePairAddress peer) {
  const bool is_local = peer.host == Host::local();
  if (!is_local && !Host::is_networked()) {
    throw Error(Errc::unreachable, "reach " + peer.to_string(), needs_network(peer.host.to_string()));
  }
  return base::make_owned<Connection>(
      std::nullopt, peer.host.with_port(port_of_block(peer.number / block_size)),
      ConnectionOptions{.transports = is_local ? Transport::shm : Transport::tcp},
      shm::PortSpace::queue_pairs);
}

void Port::connect(const std::shared_ptr<QueuePair>& queue_pair, QueuePairAddress peer) {
  const QueuePairAddress self{.number = queue_pair->number(), .host = Host::local()};
  if (peer == self) {
    return queue_pair->attach(shm::make_loopback_link,
                              {.peer_name = "itself", .on_loss = QueuePair::OnLoss::stay_ready});
  }
  if (peer.host != self.host && !Host::is_networked()) {
    return queue_pair->explain_missing_link(needs_network(peer.host.to_string()));
  }
  queue_pair->explain_missing_link(peer.to_string() +
                                   " is not in RTR with this one as its peer, or belongs to another user");
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(self.number);
  entry.queue_pair = queue_pair;
  entry.peer = peer;
  entry.redial_pause = {};
  try {
    self < peer ? dial(entry) : answer(entry);
    if (const auto failure = entry.connection ? entry.connection->failure() : std::nullopt;
        failure && failure->code() == Errc::limit_reached) {
      throw Error(*failure);
    }
  } catch (...) {
    end_attempt(entry);
    entry.queue_pair.reset();
    throw;
  }
}

void Port::disconnect(std::uint32_t number) noexcept {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.find(number)->second;
  end_attempt(entry);
  entry.queue_pair.reset();
}

void Port::end_attempt(Entry& entry) noexcept {
  entry.attempt = 0;
  if (entry.connection) {
    std::exchange(entry.connection, nullptr)->close();
  }
  entry.handshake.reset();  // At once, so that the peer can know of it before a reset returns.
}

std::function<void()> Port::within_attempt(std::uint32_t number, std::uint64_t attempt, Step step) {
  return [this, number, attempt, step = std::move(step)] {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(number);
        found != entries_.end() && found->second.attempt == attempt) {
      step(found->second);
    }
  };
}

void Port::continue_attempt(std::uint32_t number, std::uint64_t attempt, Step step) {
  device_thread().post(within_attempt(number, attempt, std::move(step)));
}

void Port::begin_handshake(Entry& entry, std::shared_ptr<Connection> connection) {
  end_attempt(entry);
  entry.connection = std::move(connection);
  const std::uint32_t number = entry.queue_pair->number();
  const std::uint64_t attempt = entry.attempt = ++latest_attempt_;
  entry.connection->adopt([=, this](const provider::Event& event) {
    continue_attempt(number, attempt, [this, error = event.error.value()](Entry& failed) {
      const std::string why =
          error.code() == Errc::rejected ? "it does not exist, or its process ran out of descriptors"
          : error.code() == Errc::refused && error.remedy().empty() ? "no process has that number"
                                                                    : error.cause();
      failed.queue_pair->explain_missing_link(failed.peer.to_string() + " was not reached: " + why);
      end_attempt(failed);
      if (error.code() == Errc::connection_reset) {
        redial(failed);
      }
    });
  });
  entry.connection->yield_link(
      number, entry.queue_pair->setup().shared_receives != nullptr,
      [=, this, &entry](std::shared_ptr<Handshake> handshake, const Handshake::Established& established) {
        if (established.terms.capabilities.confirms_delivery) {  // Or else it is no port.
          entry.handshake = std::move(handshake);
          continue_attempt(number, attempt, [this](Entry& ready) { attach(ready); });
        }
      });
}

void Port::dial(Entry& entry) {
  begin_handshake(entry, open(entry.peer));
  const Call call{.caller = {.number = entry.queue_pair->number(), .host = Host::local()},
                  .callee = entry.peer.number};
  // The peer may take any time to get to RTR.
  entry.connection->connect(
      {.private_data = call.encode(), .initiator_depth = any_depth, .responder_resources = any_depth},
      Deadline::max());
}

// The peer may have been reset, and come back. The pause grows, for the sake of one that always hangs up.
void Port::redial(Entry& entry) {
  constexpr std::chrono::microseconds least_pause{100};
  constexpr std::chrono::microseconds longest_pause{100'000};
  const QueuePairAddress self{.number = entry.queue_pair->number(), .host = Host::local()};
  if (self < entry.peer && entry.queue_pair->state() == QueuePairState::ready) {
    entry.attempt = ++latest_attempt_;
    device_thread().post_at(Clock::now() + entry.redial_pause,
                            within_attempt(self.number, entry.attempt, [this](Entry& due) { dial(due); }));
    entry.redial_pause = std::clamp(2 * entry.redial_pause, least_pause, longest_pause);
  }
}

void Port::answer(Entry& entry) {
  const auto call = std::ranges::find(entry.held, entry.peer, &HeldCall::caller);
  if (call == entry.held.end() || !entry.queue_pair || entry.queue_pair->state() != QueuePairState::ready) {
    return;
  }
  entry.queue_pair->detach();  // The peer has been reset, and its earlier link may not have ended yet.
  begin_handshake(entry, std::move(call->connection));
  entry.held.erase(call);
  entry.connection->accept({.initiator_depth = any_depth, .responder_resources = any_depth});
}

void Port::attach(Entry& entry) {
  std::exchange(entry.connection, nullptr)->close();
  const std::shared_ptr<Handshake> handshake = std::move(entry.handshake);
  const auto on_event = [this, number = entry.queue_pair->number(),
                         attempt = entry.attempt](const provider::Event& event) {
    if (event.type != EventType::disconnected) {
      return;
    }
    continue_attempt(number, attempt, [this](Entry& lost) {
      lost.queue_pair->explain_missing_link(lost.peer.to_string() +
                                            " was destroyed or reset, or its process has ended");
      redial(lost);
    });
  };
  entry.queue_pair->attach(
      [&](LinkHost& host) { return handshake->make_link(host); },
      {.peer_name = entry.peer.to_string(), .on_loss = QueuePair::OnLoss::stay_ready, .handler = on_event});
}

void Port::on_call(const std::shared_ptr<Connection>& connection, const PrivateData& data) {
  const std::optional<Call> call = Call::decode(data.bytes());
  std::unique_lock lock(mutex_);
  if (call && call->callee == Call::any_datagram_queue_pair && on_datagram_call_) {
    const DatagramHandler handler = on_datagram_call_;
    lock.unlock();
    return handler(connection, call->caller);
  }
  const auto found = call ? entries_.find(call->callee) : entries_.end();
  if (found == entries_.end()) {
    connection->reject({});
    connection->close();
    return;
  }
  std::deque<HeldCall>& held = found->second.held;
  auto displaced = std::ranges::find(held, call->caller, &HeldCall::caller);
  displaced = displaced == held.end() && held.size() == most_held_calls ? held.begin() : displaced;
  if (displaced != held.end()) {
    displaced->connection->close();
    held.erase(displaced);
  }
  connection->adopt([](const provider::Event&) {});  // A caller may give up, and that is no news.
  held.push_back({.caller = call->caller, .connection = connection});
  answer(found->second);
}

}  // namespace verbena::software
