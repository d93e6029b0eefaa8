#pragma once

#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

namespace verbena::messages {

/// A queue that never allocates once it is made. Its user keeps it within its capacity.
template <typename Item>
class Fifo {
 public:
  explicit Fifo(std::size_t capacity) : items_(std::bit_ceil(capacity)), mask_(items_.size() - 1) {}

  [[nodiscard]] bool empty() const noexcept { return head_ == tail_; }
  [[nodiscard]] std::size_t size() const noexcept { return tail_ - head_; }
  [[nodiscard]] Item& front() noexcept { return items_[head_ & mask_]; }

  void push(Item item) noexcept { items_[tail_++ & mask_] = std::move(item); }
  Item pop() noexcept { return std::move(items_[head_++ & mask_]); }

 private:
  std::vector<Item> items_;
  std::size_t mask_;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace verbena::messages
