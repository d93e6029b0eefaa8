#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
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
  /// What count_changes() returns if it knows only that there are some.
  static constexpr std::uint32_t some = UINT32_MAX;

  /// It keeps a copy if there is room for that, and otherwise a checksum.
  void take(const Engine& engine, const Request& request, CopyPool& pool);
  /// How many bytes differ. It is 0 if the memory has gone, or if nothing was taken.
  ///
  /// GCC would return an optional by a narrow store and a wide load. That load waits for all earlier stores,
  /// the peer's ring among them.
  [[nodiscard]] std::uint32_t count_changes(const Engine& engine, const Request& request) const;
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
