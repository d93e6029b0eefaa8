#pragma once

#include <bit>
#include <cstddef>
#include <memory>
#include <utility>

namespace verbena::base {

/// A queue that never allocates once it is made, and touches no more memory than its depth needs. Its user
/// keeps it within its capacity.
template <typename Item>
class Fifo {
 public:
  explicit Fifo(std::size_t capacity)
      : mask_(std::bit_ceil(capacity) - 1), items_(std::allocator<Item>().allocate(mask_ + 1)) {}
  Fifo(const Fifo&) = delete;
  Fifo& operator=(const Fifo&) = delete;
  ~Fifo() {
    while (!empty()) {
      pop();
    }
    std::allocator<Item>().deallocate(items_, mask_ + 1);
  }

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Item& front() noexcept { return items_[head_]; }

  void push(Item item) noexcept { std::construct_at(items_ + ((head_ + size_++) & mask_), std::move(item)); }
  Item pop() noexcept {
    Item item = std::move(front());
    std::destroy_at(&front());
    head_ = --size_ == 0 ? 0 : (head_ + 1) & mask_;
    return item;
  }

 private:
  std::size_t mask_;
  Item* items_;
  std::size_t head_ = 0;
  std::size_t size_ = 0;
};

}  // namespace verbena::base
