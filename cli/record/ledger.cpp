#include "record/ledger.hpp"

#include <variant>

namespace verbena::cli {

using supervision::Activity;

Ledger::QueuePair* Ledger::find(pid_t process, const Activity::What& what) {
  Key key = std::visit(
      [process](const auto& one) {
        if constexpr (requires { one.queue_pair; }) {
          return Key(process, one.queue_pair);
        } else {
          return Key(process, 0);
        }
      },
      what);
  if (const auto* unmade = std::get_if<activity::Unmade>(&what)) {
    const auto object = by_object_.find({process, unmade->object});
    key = object != by_object_.end() ? object->second : key;
  }
  const auto found = queue_pairs_.find(key);
  return found != queue_pairs_.end() ? &found->second : nullptr;
}

const Ledger::QueuePair* Ledger::open_entry(pid_t process, const Activity::What& what) {
  if (const auto* made = std::get_if<activity::Made>(&what)) {
    const Key key(process, made->queue_pair);
    forget_ends(queue_pairs_[key]);  // A process that has called exec() may have left one.
    by_object_[{process, made->object}] = key;
    queue_pairs_[key] = {.key = key,
                         .device = made->device,
                         .flow = {.service = made->service, .source_queue_pair = made->queue_pair}};
  }
  QueuePair* const queue_pair = find(process, what);
  if (queue_pair == nullptr) {
    return nullptr;
  }
  if (const auto* connected = std::get_if<activity::Connected>(&what)) {
    connect(*queue_pair, *connected);
  } else if (const auto* managed = std::get_if<activity::Managed>(&what)) {
    // Wireshark finds the protocol of a queue pair by the addresses in the manager's request.
    queue_pair->is_managed = managed->kind <= activity::Managed::Kind::ready_to_use;
    queue_pair->flow.source = managed->local;
    queue_pair->flow.destination = managed->remote;
  }
  return queue_pair;
}

void Ledger::close_entry(pid_t process, const Activity::What& what) {
  QueuePair* const queue_pair = find(process, what);
  if (queue_pair == nullptr) {
    return;
  }
  if (const auto* started = std::get_if<activity::Started>(&what)) {
    queue_pair->messages_sent += started->piece.offset == 0 && started->message.uses_receive() ? 1U : 0U;
  } else if (std::holds_alternative<activity::Received>(what)) {
    ++queue_pair->messages_received;
  } else if (const auto* unmade = std::get_if<activity::Unmade>(&what)) {
    forget_ends(*queue_pair);
    by_object_.erase({process, unmade->object});
    queue_pairs_.erase(Key(queue_pair->key));
  }
}

void Ledger::connect(QueuePair& queue_pair, const activity::Connected& connected) {
  forget_ends(queue_pair);
  const bool is_over_mpa = connected.peer == 0;
  queue_pair.flow.source_queue_pair =
      is_over_mpa ? number_over_mpa(connected.local, connected.remote) : connected.queue_pair;
  queue_pair.flow.destination_queue_pair =
      is_over_mpa ? number_over_mpa(connected.remote, connected.local) : connected.peer;
  if (!queue_pair.is_managed) {
    queue_pair.flow.source = connected.local;
    queue_pair.flow.destination = connected.remote;
  }
  queue_pair.connection = ++connections_;
  queue_pair.messages_sent = queue_pair.messages_received = 0;
  queue_pair.peer.reset();

  const std::uint32_t near = is_over_mpa ? connected.local.port : connected.queue_pair;
  const std::uint32_t far = is_over_mpa ? connected.remote.port : connected.peer;
  queue_pair.ends = {near, far, is_over_mpa};
  by_ends_[queue_pair.ends] = queue_pair.key;
  if (const auto found = by_ends_.find({far, near, is_over_mpa}); found != by_ends_.end()) {
    QueuePair& peer = queue_pairs_.at(found->second);
    queue_pair.peer = peer.key;
    queue_pair.peers_connection = peer.connection;
    peer.peer = queue_pair.key;
    peer.peers_connection = queue_pair.connection;
  }
}

void Ledger::forget_ends(const QueuePair& queue_pair) {
  if (const auto found = by_ends_.find(queue_pair.ends);
      found != by_ends_.end() && found->second == queue_pair.key) {
    by_ends_.erase(found);
  }
}

}  // namespace verbena::cli
