#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "provider/software/connect/port.hpp"
#include "provider/software/datagram/datagram_queue_pair.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

/// Carries the datagrams of a process, as sends on one reliable connection to each port that it talks to.
/// Thread-safe; its mutex comes before a queue pair's lock.
///
/// A send completes once the other process has the datagram, which paces the sender and lets it exit. But a
/// process that has taken nothing for a while is waited for no longer: its datagrams are kept, up to a limit.
class DatagramExchange final : public base::Reactor::Client {
 public:
  /// Held until the datagram has left, or is no longer waited for.
  using Report = std::shared_ptr<const void>;

  static DatagramExchange& get();
  DatagramExchange();

  void add(std::uint32_t number, const std::shared_ptr<DatagramQueuePair>& queue_pair);
  void remove(std::uint32_t number, const DatagramQueuePair& queue_pair) noexcept;
  void send(std::uint32_t source, QueuePairAddress destination, std::span<const std::byte> datagram,
            Report report);

 private:
  struct Channel;

  void on_timer(base::Reactor::Timer timer) override;
  void on_call(const std::shared_ptr<Connection>& connection, QueuePairAddress caller);
  Channel& open_channel(std::shared_ptr<Connection> connection, QueuePairAddress peer, bool is_outgoing);
  void close_channel(std::uint64_t id) noexcept;
  /// Returns whether there may be more.
  bool take_completions();
  void take(const WorkCompletion& completion);
  void deliver(Host source, std::span<const std::byte> datagram) noexcept;

  std::mutex mutex_;
  std::shared_ptr<provider::ProtectionDomain> domain_;
  std::shared_ptr<PollingQueue> completions_;
  std::unordered_map<std::uint32_t, std::shared_ptr<DatagramQueuePair>> queue_pairs_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Channel>> channels_;
  std::map<QueuePairAddress, std::uint64_t> outgoing_;  // By the first number of a block.
  std::uint64_t latest_channel_ = 0;
  bool checks_for_stalls_ = false;
  bool has_named_the_flag_ = false;
};

}  // namespace verbena::software
