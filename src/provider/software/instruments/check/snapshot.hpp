#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software::check {

/// The memory for the copies that snapshots keep. It is bounded, and used over and over.
class CopyPool {
 public:
  /// At least `size` bytes, or none if that would exceed the bound.
  std::vector<std::byte> take(std::size_t size);
  void give_back(std::vector<std::byte> copy) { spare_.push_back(std::move(copy)); }

 private:
  std::vector<std::vector<std::byte>> spare_;
  std::size_t room_ = std::size_t{4} << 20U;
};

/// What a request's memory held when it was posted. It is used under the queue pair's lock.
class Snapshot {
 public:
  struct Change {
    std::uint32_t bytes;  // How many differ, or 0 if that is not known.
  };

  /// It keeps a copy if there is room for that, and otherwise a checksum.
  void take(const Engine& engine, const Request& request, CopyPool& pool);
  /// Empty if the memory is the same or has gone, or if nothing was taken.
  [[nodiscard]] std::optional<Change> compare(const Engine& engine, const Request& request) const;
  void drop(CopyPool& pool) {
    form_ = Form::none;
    if (!long_copy_.empty()) {
      pool.give_back(std::exchange(long_copy_, {}));
    }
  }

 private:
  enum class Form : std::uint8_t { none, copy, checksum };

  Form form_ = Form::none;
  std::uint32_t checksum_ = 0;
  std::array<std::byte, 64> short_copy_;
  std::vector<std::byte> long_copy_;
};

}  // namespace verbena::software::check
