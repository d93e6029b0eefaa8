#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "provider/software/connect/call.hpp"
#include "provider/software/connect/listener.hpp"

namespace verbena::software {

/// Gives queue pairs their numbers, and links those that know each other's address, with no connection
/// manager. Thread-safe; its mutex comes before a connection's and a queue pair's.
///
/// The top 12 bits of a number name a block, which a process claims by listening under that name. So there is
/// no daemon, and the claim ends with the process. Of two queue pairs the lower dials, and the other's port
/// holds the call until that one names the caller.
class Port {
 public:
  static constexpr std::uint32_t block_size = 4096;
  /// On the network, block N listens on this TCP port plus N.
  static constexpr std::uint16_t tcp_port_base = 20480;

  /// Takes a connection that is to carry datagrams, on the background thread.
  using DatagramHandler =
      std::function<void(std::shared_ptr<Connection> connection, QueuePairAddress caller)>;

  static Port& get() { return base::per_process<Port>(); }

  std::uint32_t take_number();
  void release_number(std::uint32_t number) noexcept;

  /// Sees to it that `queue_pair`, which is started, has a link to `peer` whenever that one wants it too.
  /// Throws if something has run out. A peer that cannot be reached only makes requests time out.
  void connect(const std::shared_ptr<QueuePair>& queue_pair, QueuePairAddress peer);
  /// No link is attached after this.
  void disconnect(std::uint32_t number) noexcept;

  void set_datagram_handler(DatagramHandler handler);
  /// An unconnected client of the port that has `peer`. Throws Errc::unreachable if it is out of reach.
  static std::shared_ptr<Connection> open(QueuePairAddress peer);

 private:
  struct HeldCall {
    QueuePairAddress caller;
    std::shared_ptr<Connection> connection;
  };
  struct Entry {
    std::shared_ptr<QueuePair> queue_pair{};  // Set while it is to be connected.
    QueuePairAddress peer{};
    std::shared_ptr<Connection> connection{};  // While it shakes hands.
    /// What that has yielded. Written under the connection's lock, and read once that is closed.
    std::shared_ptr<Handshake> handshake{};
    std::uint64_t attempt = 0;  // Tells the current handshake and link from earlier ones.
    std::chrono::microseconds redial_pause{};
    std::deque<HeldCall> held{};
  };
  using Step = std::function<void(Entry&)>;

  void claim_block();
  void on_call(const std::shared_ptr<Connection>& connection, const PrivateData& data);
  void dial(Entry& entry);
  void redial(Entry& entry);
  void answer(Entry& entry);
  void begin_handshake(Entry& entry, std::shared_ptr<Connection> connection);
  void attach(Entry& entry);
  /// A task for the background thread that runs `step` under the mutex, unless the attempt is over by then.
  std::function<void()> within_attempt(std::uint32_t number, std::uint64_t attempt, Step step);
  void continue_attempt(std::uint32_t number, std::uint64_t attempt, Step step);
  static void end_attempt(Entry& entry) noexcept;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Listener>> blocks_;
  std::deque<std::uint32_t> free_numbers_;  // Oldest first, so that one is used again as late as can be.
  std::unordered_map<std::uint32_t, Entry> entries_;
  std::uint64_t latest_attempt_ = 0;
  DatagramHandler on_datagram_call_;
};

}  // namespace verbena::software
