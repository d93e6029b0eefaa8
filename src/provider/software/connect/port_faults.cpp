// What injected faults do to a port's queue pairs, and to their peers.
//
// An end that is cut off stops running its link, which to the peer is only a slow process. So the peer is
// told. It then cuts itself off too, and its requests fail by its own timeout. Over MPA there is no
// session in which to tell it.

#include "base/logging.hpp"
#include "provider/software/connect/port.hpp"

namespace verbena::software {

using MishapKind = message::Mishap::Kind;

void Port::name_peer(std::uint32_t number, const Peer& peer) {
  if (const std::shared_ptr<QueuePair> queue_pair = find(number)) {
    queue_pair->name_peer(peer);
    follow_partition(number);
  }
}

void Port::follow_partitions() {
  std::erase_if(own_cuts_, [this](const auto& entry) {
    const auto& [numbers, cut] = entry;
    const bool has_ended = !directory_.switchboard().device().is_cut_off_from(cut.peer);
    if (has_ended) {
      cut.session->send(message::Mishap{
          .kind = MishapKind::mended, .source = numbers.first, .destination = numbers.second});
    }
    return has_ended;
  });
  for (const std::uint32_t number : numbers()) {
    follow_partition(number);
  }
}

void Port::follow_partition(std::uint32_t number) {
  const Entry& entry = entries_.at(number);
  follow_partition(number, entry.route ? entry.route->terms() : nullptr);
}

void Port::follow_partition(std::uint32_t number, const Route::Terms* terms) {
  const Entry& entry = entries_.at(number);
  const Peer peer = entry.queue_pair->peer();
  const bool has_peers = entry.datagram != nullptr || !peer.address.is_wildcard();
  const bool is_cut_off = has_peers && directory_.switchboard().device().is_cut_off_from(peer);
  const bool peer_is_cut_off = terms != nullptr && entry.peers_cut &&
                               is_of_peer(*entry.peers_cut->session.get(), entry.peers_cut->source, *terms);
  entry.queue_pair->set_cut_off(is_cut_off || peer_is_cut_off, terms != nullptr);
  if (!is_cut_off || terms == nullptr || own_cuts_.contains({number, terms->peer.number})) {
    return;
  }
  const std::uint32_t destination = terms->peer.number;
  if (Session* const session = session_to(*terms)) {
    own_cuts_.try_emplace({number, destination}, OwnCut{.session = Session::Use(*session), .peer = peer});
    session->send(message::Mishap{.kind = MishapKind::cut_off, .source = number, .destination = destination});
  }
}

Session* Port::session_to(const Route::Terms& terms) {
  if (terms.session != nullptr || !terms.obstacle.empty()) {
    return terms.session;
  }
  try {
    const Directory::Way way = directory_.find(terms.peer);
    if (!way.remote) {
      return way.session;
    }
    // The peer believes only the host by which it knows this end.
    const SocketAddress source = terms.source.value_or(directory_.network().host).with_port(0);
    return &directory_.switchboard().call(*way.remote, way.remote->port(),
                                          source.family() == way.remote->family() ? source : SocketAddress());
  } catch (const Error& error) {
    base::log(LogLevel::warning, "tell a peer of an injected fault: {}", error.what());
    return nullptr;
  }
}

bool Port::is_of_peer(const Session& session, std::uint32_t source, const Route::Terms& terms) {
  if (source != terms.peer.number || terms.session != nullptr) {
    return source == terms.peer.number && terms.session == &session;
  }
  return session.is_local() ? directory_.is_local(terms.peer.host)
                            : Host::of(session.addresses().second) == terms.peer.host;
}

void Port::tell_peer_of_refusal(std::uint32_t number, CompletionStatus status) {
  const auto found = entries_.find(number);
  const Route::Terms* const terms =
      found != entries_.end() && found->second.route ? found->second.route->terms() : nullptr;
  if (terms == nullptr) {
    return;
  }
  const message::Mishap mishap{
      .kind = status == CompletionStatus::remote_access_error      ? MishapKind::access_error
              : status == CompletionStatus::remote_invalid_request ? MishapKind::invalid_request
                                                                   : MishapKind::operation_error,
      .source = number,
      .destination = terms->peer.number};
  if (Session* const session = session_to(*terms)) {
    session->send(mishap);
  }
}

// A cut may come before the queue pair is connected, so it is kept until it is known whose it is.
void Port::take_mishap(Session& session, const message::Mishap& mishap) {
  const auto found = entries_.find(mishap.destination);
  if (found == entries_.end() || found->second.datagram != nullptr) {
    return;
  }
  Entry& entry = found->second;
  const Route::Terms* const terms = entry.route ? entry.route->terms() : nullptr;
  const bool is_believed = terms != nullptr && is_of_peer(session, mishap.source, *terms);
  const auto fail = [&](Failure::Cause cause, CompletionStatus status) {
    entry.queue_pair->fail_as_injected(cause, Error(status, "serve a request", "the peer has injected this"));
  };
  if (mishap.kind == MishapKind::cut_off && (is_believed || terms == nullptr)) {
    if (!sessions_of_cuts_) {
      sessions_of_cuts_.emplace(directory_.switchboard().device(),
                                [this](auto) { forget_cuts_of_lost_sessions(); });
    }
    entry.peers_cut =
        Cut{.session = Session::Use(session, sessions_of_cuts_->key()), .source = mishap.source};
    follow_partition(mishap.destination);
  } else if (mishap.kind == MishapKind::mended && entry.peers_cut &&
             entry.peers_cut->source == mishap.source && entry.peers_cut->session.get() == &session) {
    entry.peers_cut.reset();
    follow_partition(mishap.destination);
  } else if (mishap.kind == MishapKind::access_error && is_believed) {
    fail(Failure::Cause::refused_access, CompletionStatus::remote_access_error);
  } else if (mishap.kind == MishapKind::invalid_request && is_believed) {
    fail(Failure::Cause::refused_request, CompletionStatus::remote_invalid_request);
  } else if (mishap.kind == MishapKind::operation_error && is_believed) {
    fail(Failure::Cause::broken_link, CompletionStatus::remote_operation_error);
  }
}

void Port::forget_cuts_of_lost_sessions() {
  for (const std::uint32_t number : numbers()) {
    if (std::optional<Cut>& cut = entries_.at(number).peers_cut; cut && cut->session->failure()) {
      cut.reset();
      follow_partition(number);
    }
  }
}

}  // namespace verbena::software
