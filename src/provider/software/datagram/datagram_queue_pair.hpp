#pragma once

#include <deque>
#include <memory>

#include "provider/software/datagram/header.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

/// Where a datagram goes.
struct DatagramPath {
  static constexpr std::uint32_t multicast = 0xffffff;

  std::optional<Host> host{};  // Empty for a group, or an address that names no host of ours.
  bool is_global = false;
  Gid gid{};
};

/// An unreliable datagram queue pair. It has no link: the process's DatagramExchange carries its datagrams.
/// Thread-safe.
class DatagramQueuePair : public std::enable_shared_from_this<DatagramQueuePair> {
 public:
  /// What the start of each receive is kept for.
  static constexpr std::uint32_t routing_header_size = 40;

  /// `number` is from the Port.
  static std::shared_ptr<DatagramQueuePair> create(provider::QueuePairSetup setup, std::uint32_t number,
                                                   Service service);
  DatagramQueuePair(provider::QueuePairSetup setup, std::uint32_t number, Service service);

  void set_key(std::uint32_t key) noexcept;
  void start() noexcept;
  void flush() noexcept;
  void reset() noexcept;
  void admit(Posts posts) noexcept;
  /// It takes nothing more.
  void leave() noexcept;
  [[nodiscard]] QueuePairState state() const noexcept { return engine_.state(); }
  [[nodiscard]] std::uint32_t free_send_slots() noexcept;

  /// `request` is one send, with or without immediate data. Throws only `std::bad_alloc`, or if the members
  /// of a group cannot be listed.
  Errc post_send(const detail::SendWr& request, const DatagramPath& path, std::uint32_t number,
                 std::uint32_t key);
  PostResult post_receives(const detail::ReceiveWr* chain) noexcept;

  /// Places a datagram, or drops it.
  void deliver(Host source, const DatagramHeader& header, std::span<const std::byte> payload) noexcept;

 private:
  void on_sent(Position position) noexcept;

  const provider::QueuePairSetup setup_;
  const std::uint32_t number_;
  base::BiasedLock<base::LockLevel::queue_pair> lock_;
  Engine engine_;
  std::uint32_t key_ = 0;
  std::deque<bool> has_left_;  // For each request from Engine::done() on.
};

/// Has `queue_pair` get what this host sends to `group`, for as long as the result is open.
base::Descriptor join_multicast(const Gid& group, std::uint32_t queue_pair);

}  // namespace verbena::software
