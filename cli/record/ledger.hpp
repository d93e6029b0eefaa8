#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "record/roce.hpp"
#include "supervision/activity.hpp"

namespace verbena::cli {

namespace activity = supervision::activity;

/// A job's queue pairs, and which of them are each other's peers.
class Ledger {
 public:
  /// A process, and the number of its queue pair.
  using Key = std::pair<pid_t, std::uint32_t>;

  struct QueuePair {
    Key key{};
    std::uint64_t device = 0;
    roce::Flow flow{};             ///< Toward its peer.
    bool is_managed = false;       ///< The flow has the addresses of the connection manager.
    std::optional<Key> peer{};     ///< If that is in the job too. It may have gone.
    std::uint32_t connection = 0;  ///< No other has this number, nor has this one after a reset.
    std::uint32_t peers_connection = 0;
    std::uint32_t messages_sent =
        0;  ///< These count the requests that use a receive, before the current one.
    std::uint32_t messages_received = 0;
    std::tuple<std::uint32_t, std::uint32_t, bool> ends{};
  };

  /// MPA has no numbers for queue pairs. So the one at `own` gets this, which both ends can work out.
  static std::uint32_t number_over_mpa(const activity::Endpoint& own,
                                       const activity::Endpoint& other) noexcept {
    return (own.port < other.port ? 0x100000U : 0x200000U) + own.port + other.port;
  }

  /// Returns the queue pair that an activity is about, or null.
  const QueuePair* open_entry(pid_t process, const supervision::Activity::What& what);
  /// Follows once the views have seen it.
  void close_entry(pid_t process, const supervision::Activity::What& what);

 private:
  QueuePair* find(pid_t process, const supervision::Activity::What& what);
  void connect(QueuePair& queue_pair, const activity::Connected& connected);
  void forget_ends(const QueuePair& queue_pair);

  std::map<Key, QueuePair> queue_pairs_;
  std::map<std::pair<pid_t, std::uint64_t>, Key> by_object_;
  /// By its own number and its peer's, or with `true`, by the two ports.
  std::map<decltype(QueuePair::ends), Key> by_ends_;
  std::uint32_t connections_ = 0;
};

/// An activity in its place in the job's order.
struct Entry {
  pid_t process;
  const supervision::Activity& activity;
  const Ledger::QueuePair* queue_pair;
};

/// A file that shows a job's activities.
class View {
 public:
  virtual ~View() = default;

  virtual void take(const Entry& entry) = 0;
  virtual void flush() = 0;
  /// Nothing more will come.
  virtual void finish() { flush(); }
};

}  // namespace verbena::cli
