#include "provider/software/connect/port.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"

namespace verbena::software {

Port::Port(Switchboard& switchboard, const Network& network, bool is_addressed)
    : directory_(switchboard, is_addressed ? network : Network{.host = network.host},
                 is_addressed
                     ? Acceptor::Handler([this](Acceptor::Caller caller) { take_call(std::move(caller)); })
                     : nullptr) {}

// A number is free only once its queue pair has been destroyed, since completions may name it until then.
template <typename Type, typename... Args>
std::shared_ptr<Type> Port::create(Args&&... args) {
  const std::uint32_t number = directory_.take_number();
  base::ScopeExit undo([&] { directory_.release_number(number); });
  auto queue_pair = base::make_owned<Type>(number, std::forward<Args>(args)...);
  undo.dismiss();
  queue_pair->open([this, number] { directory_.release_number(number); });
  entries_.emplace(number, Entry{.queue_pair = queue_pair});
  return queue_pair;
}

std::shared_ptr<QueuePair> Port::create_queue_pair(provider::QueuePairSetup setup, Service service) {
  return create<QueuePair>(std::move(setup), std::move(service));
}

std::shared_ptr<DatagramQueuePair> Port::create_datagram_queue_pair(provider::QueuePairSetup setup,
                                                                    Service service) {
  service.is_datagram = true;
  auto queue_pair = create<DatagramQueuePair>(std::move(setup), std::move(service), datagrams_);
  entries_.at(queue_pair->number()).datagram = queue_pair.get();
  follow_partition(queue_pair->number());
  return queue_pair;
}

std::shared_ptr<QueuePair> Port::find(std::uint32_t number) const noexcept {
  const auto found = entries_.find(number);
  return found != entries_.end() ? found->second.queue_pair : nullptr;
}

void Port::withdraw(std::uint32_t number) noexcept {
  disconnect(number);
  entries_.erase(number);
}

std::vector<std::uint32_t> Port::numbers() const {
  std::vector<std::uint32_t> all(entries_.size());
  std::ranges::transform(entries_, all.begin(), [](const auto& entry) { return entry.first; });
  std::ranges::sort(all);
  return all;
}

std::optional<QueuePairAddress> Port::peer_of(std::uint32_t number) const noexcept {
  const auto found = entries_.find(number);
  return found != entries_.end() && found->second.route ? found->second.route->peer() : std::nullopt;
}

Route* Port::route_of(std::uint32_t number) {
  const auto found = entries_.find(number);
  if (found == entries_.end() || found->second.datagram != nullptr) {
    return nullptr;
  }
  Entry& entry = found->second;
  if (!entry.route) {
    entry.route = std::make_unique<Route>(directory_, dials_, *entry.queue_pair);
  }
  return entry.route.get();
}

DatagramQueuePair* Port::datagram_queue_pair(std::uint32_t number) const noexcept {
  const auto found = entries_.find(number);
  return found != entries_.end() ? found->second.datagram : nullptr;
}

void Port::connect(std::uint32_t number, Route::Terms terms) {
  Route* const route = route_of(number);
  if (route == nullptr) {
    throw Error(Errc::invalid_state, "link a queue pair", "it has been destroyed");
  }
  directory_.switchboard().device().seams().tell(
      happening::Connected{.queue_pair = number,
                           .peer = terms.peer.number,
                           .local = terms.source.value_or(directory_.network().host).with_port(0),
                           .remote = terms.peer.host.with_port(0)});
  if (terms.session == nullptr) {
    find(number)->name_peer(
        {.address = terms.peer.host.with_port(0), .is_on_this_host = directory_.is_local(terms.peer.host)});
  }
  follow_partition(number, &terms);
  route->connect(std::move(terms));
}

void Port::disconnect(std::uint32_t number) noexcept {
  if (const auto found = entries_.find(number); found != entries_.end() && found->second.route) {
    found->second.route->disconnect();
  }
}

void Port::deliver(Session& session, Session::Delivery delivery) {
  if (const auto* link = std::get_if<message::LinkOffer>(&delivery.message)) {
    const std::uint32_t source = link->source;
    directory_.note(source, session);
    if (Route* const route = route_of(link->destination)) {
      route->take_offer(session, source, std::move(delivery));
    }
  } else if (const auto* ping = std::get_if<message::Ping>(&delivery.message)) {
    session.send(
        message::Pong{.destination = ping->source, .has_queue_pair = entries_.contains(ping->destination)});
  } else if (const auto* pong = std::get_if<message::Pong>(&delivery.message)) {
    if (Route* const route = session.is_local() ? route_of(pong->destination) : nullptr) {
      route->take_pong(pong->has_queue_pair);
    }
  } else if (const auto* ring = std::get_if<message::RingOffer>(&delivery.message)) {
    directory_.note(ring->envelope.source, session);
    if (!delivery.line) {
      throw Error(delivery.refusal.value());
    }
    if (DatagramQueuePair* const queue_pair = datagram_queue_pair(ring->envelope.destination)) {
      queue_pair->take_ring(ring->envelope, std::move(delivery.line));
    }
  } else if (const auto* mishap = std::get_if<message::Mishap>(&delivery.message)) {
    take_mishap(session, *mishap);
  } else if (const auto* datagram = std::get_if<message::Datagram>(&delivery.message)) {
    if (DatagramQueuePair* const queue_pair = datagram_queue_pair(datagram->envelope.destination)) {
      queue_pair->take_datagram(*datagram);
    }
  }
}

void Port::take_call(Acceptor::Caller caller) {
  auto handshake = std::make_unique<iwarp::Handshake>(iwarp::Side::responder, std::move(caller.socket),
                                                      ConnectionOptions());
  const std::optional<LinkCall> call = LinkCall::decode(handshake->take_request().private_data);
  if (!call) {
    base::log(LogLevel::warning, "turned away a queue pair on {}: {}", caller.remote.host(),
              names::release_mismatch);
    handshake->reject(LinkRefusal().encode());
  } else if (Route* const route = route_of(call->callee)) {
    route->take_call(*call, Host::of(caller.remote), std::move(handshake));
  } else {
    handshake->reject(LinkRefusal{.cause = LinkRefusal::Cause::no_queue_pair}.encode());
  }
}

}  // namespace verbena::software
