#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <unordered_set>

#include "verbena/verbs/completion_queue.hpp"

namespace verbena::detail {

/// The completion queues of one completion thread, and the account of what is promised of each. Thread-safe.
class WorkerQueues {
 public:
  struct Account {
    CompletionQueue queue{};
    std::uint32_t unreserved = 0;
    bool covers_shared_receives = false;
    bool retired = false;
    std::unordered_multiset<std::uint32_t> numbers{};  // Of the queue pairs that may have completions in it.
  };

  /// One endpoint's share of a queue.
  struct Reservation {
    Account* account = nullptr;
    std::uint32_t size = 0;
    std::optional<std::uint32_t> number{};
  };

  using ChannelSource = std::function<CompletionChannel(const Device&)>;

  /// Without a `channels`, it makes one channel of its own for each device.
  WorkerQueues(std::uint32_t first_capacity, ChannelSource channels) noexcept
      : first_capacity_(first_capacity), channels_(std::move(channels)) {}

  /// Finds or adds a queue with room for `size` completions and, once, for `shared_receives`.
  Reservation reserve(const Device& device, std::uint32_t size, std::uint32_t shared_receives);
  /// Raises a reservation to `size` where it is. Throws Errc::limit_reached if that does not fit.
  void enlarge(Reservation& reservation, std::uint32_t size);
  /// Returns false if the queue may still hold completions of an earlier queue pair with this number.
  bool claim_number(Reservation& reservation, std::uint32_t number);
  void release(Reservation& reservation) noexcept;
  /// Gives no more of a queue that has failed.
  void retire(Account& account) noexcept;
  /// How many reservations there are.
  [[nodiscard]] std::size_t load() const noexcept;

 private:
  Account& add_queue(const Device& device, std::uint32_t least);

  const std::uint32_t first_capacity_;
  const ChannelSource channels_;
  mutable std::mutex mutex_;
  std::deque<Account> accounts_;
  std::size_t load_ = 0;
};

}  // namespace verbena::detail
