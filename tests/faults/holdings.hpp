#pragma once

#include <gtest/gtest.h>
#include <malloc.h>

#include "support/resources.hpp"
#include "support/scale.hpp"

namespace verbena::test {

/// What this process holds when the object is made. Make it after a first connection: the device's thread
/// and descriptors stay for good.
class Holdings {
 public:
  explicit Holdings(std::size_t spare_descriptors = 0)
      : descriptors_(descriptor_count() + spare_descriptors) {}

  /// Whether the process comes back to that. Connections are released in the background, so this waits.
  [[nodiscard]] ::testing::AssertionResult are_restored() const {
    if (eventually([this] { return covers(Holdings()); })) {
      return ::testing::AssertionSuccess();
    }
    const Holdings now;
    return ::testing::AssertionFailure()
           << "descriptors " << descriptors_ << " -> " << now.descriptors_ << ", threads " << threads_
           << " -> " << now.threads_ << ", mappings " << mappings_ << " -> " << now.mappings_
           << ", held bytes " << held_ << " -> " << now.held_ << ", heap bytes " << heap_ << " -> "
           << now.heap_;
  }

 private:
  [[nodiscard]] bool covers(const Holdings& later) const {
    // The C library keeps some freed blocks, heaps and stacks. A sanitizer keeps far more, and finds leaks
    // itself. The spare heap is less than one smallest block for each of 10,000 connections.
    constexpr std::size_t spare_mappings = 8;
    constexpr std::size_t spare_heap = std::size_t{256} << 10U;
    constexpr std::size_t spare_held = std::size_t{4} << 20U;
    const bool memory_is_back = later.mappings_ <= mappings_ + spare_mappings &&
                                later.heap_ <= heap_ + spare_heap && later.held_ <= held_ + spare_held;
    return later.descriptors_ <= descriptors_ && later.threads_ <= threads_ &&
           (memory_is_back || under_sanitizer());
  }

  static std::size_t heap_in_use() {
    const auto heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
  }

  std::size_t descriptors_;
  std::size_t threads_ = thread_count();
  std::size_t mappings_ = mapping_count();
  std::size_t heap_ = heap_in_use();
  std::size_t held_ = held_bytes();
};

}  // namespace verbena::test
