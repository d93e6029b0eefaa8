#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "provider/queues.hpp"

namespace verbena::hardware {

/// A fence in software, for a driver that ignores the flag. A fenced request is held back here until the
/// reads and atomics before it have completed, and so are all requests behind it.
///
/// It needs the queue pair's send lock, except where noted.
class FenceQueue {
 public:
  /// It has room for `capacity` requests within `limits`, so that posting allocates nothing.
  FenceQueue(std::uint32_t capacity, const QueuePairLimits& limits);

  /// Whether requests are held back. It needs no lock.
  [[nodiscard]] bool is_holding() const noexcept { return size_.load() != 0; }
  /// Whether the fence of `request` keeps it from the driver.
  [[nodiscard]] bool is_fenced_off(const detail::SendWr& request) const noexcept;

  /// Keeps a copy of `request`, with its elements and its inline data.
  void push(const detail::SendWr& request) noexcept;
  [[nodiscard]] detail::SendWr& front() noexcept { return requests_[head_]; }
  void pop() noexcept;

  /// The driver has taken `request`. If it is a read or an atomic, it has to be signaled.
  void on_posted(const detail::SendWr& request) noexcept;
  /// A read or an atomic has completed. It needs no lock.
  void on_answered() noexcept { ++answered_; }

 private:
  std::size_t elements_each_;
  std::size_t bytes_each_;
  std::vector<detail::SendWr> requests_;  // A ring. The next two have a part for each of its places.
  std::vector<detail::Sge> elements_;
  std::vector<std::byte> inline_data_;
  std::size_t head_ = 0;
  std::atomic<std::size_t> size_ = 0;
  std::uint64_t asked_ = 0;  // Counts reads and atomics.
  std::atomic<std::uint64_t> answered_ = 0;
};

}  // namespace verbena::hardware
