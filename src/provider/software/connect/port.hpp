#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "provider/software/connect/route.hpp"
#include "provider/software/datagram/datagram_queue_pair.hpp"

namespace verbena::software {

/// A device's queue pairs, by their numbers. Given the address of a peer, it sees to a link. It knows nothing
/// of the connection manager. It needs the device's lock.
class Port {
 public:
  /// `is_addressed` unless all its queue pairs are driven by the connection manager.
  Port(Switchboard& switchboard, const Network& network, bool is_addressed);

  [[nodiscard]] Directory& directory() noexcept { return directory_; }
  [[nodiscard]] DatagramRouter& datagrams() noexcept { return datagrams_; }

  /// The port keeps each until withdraw().
  std::shared_ptr<QueuePair> create_queue_pair(provider::QueuePairSetup setup, Service service);
  std::shared_ptr<DatagramQueuePair> create_datagram_queue_pair(provider::QueuePairSetup setup,
                                                                Service service);
  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<QueuePair> find(std::uint32_t number) const noexcept;
  void withdraw(std::uint32_t number) noexcept;
  /// In order.
  [[nodiscard]] std::vector<std::uint32_t> numbers() const;
  /// What connect() has been given, until disconnect().
  [[nodiscard]] std::optional<QueuePairAddress> peer_of(std::uint32_t number) const noexcept;

  /// See Route.
  void connect(std::uint32_t number, Route::Terms terms);
  void disconnect(std::uint32_t number) noexcept;

  // These are for injected faults.

  /// For a connection of the manager's. It does nothing if there is no such queue pair.
  void name_peer(std::uint32_t number, const Peer& peer);
  /// Cuts off the queue pairs that are to be, mends the others, and tells their peers.
  void follow_partitions();
  /// Makes the peer fail, as it would have on answering a request with `status`.
  void tell_peer_of_refusal(std::uint32_t number, CompletionStatus status);

  /// For all of a session's deliveries but the connection manager's.
  void deliver(Session& session, Session::Delivery delivery);

 private:
  /// A peer's word that it has been cut off. It holds until the peer says otherwise, or its session ends.
  struct Cut {
    Session::Use session;
    std::uint32_t source;
  };
  /// Such a word of ours. It outlasts the queue pair, or the peer would see that go.
  struct OwnCut {
    Session::Use session;
    Peer peer;
  };
  struct Entry {
    std::shared_ptr<QueuePair> queue_pair;
    DatagramQueuePair* datagram = nullptr;  // The same, if it is of that type.
    std::unique_ptr<Route> route{};         // From its first use.
    std::optional<Cut> peers_cut{};
  };

  template <typename Type, typename... Args>
  std::shared_ptr<Type> create(Args&&... args);
  /// These two give null unless there is a queue pair of that number and type.
  Route* route_of(std::uint32_t number);
  DatagramQueuePair* datagram_queue_pair(std::uint32_t number) const noexcept;
  void take_call(Acceptor::Caller caller);

  // port_faults.cpp
  /// `terms` are those that the queue pair has, or is about to get. It has none over MPA.
  void follow_partition(std::uint32_t number, const Route::Terms* terms);
  void follow_partition(std::uint32_t number);
  /// Null if the peer cannot be reached.
  Session* session_to(const Route::Terms& terms);
  bool is_of_peer(const Session& session, std::uint32_t source, const Route::Terms& terms);
  void take_mishap(Session& session, const message::Mishap& mishap);
  void forget_cuts_of_lost_sessions();

  Directory directory_;
  DatagramRouter datagrams_{directory_};
  DialQueue dials_;
  std::unordered_map<std::uint32_t, Entry> entries_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, OwnCut> own_cuts_;  // By our number and the peer's.
  std::optional<Watch> sessions_of_cuts_;
};

}  // namespace verbena::software
