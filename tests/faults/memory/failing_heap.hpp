#pragma once

#include <cstdint>

namespace verbena::test {

/// Makes `operator new` fail, on every thread, until the end of the scope. It has no effect under
/// ThreadSanitizer, whose `operator new` cannot be replaced.
class FailingHeap {
 public:
  enum class For : std::uint8_t { one_allocation, good };

  /// The first `successes` allocations are left alone.
  FailingHeap(std::int64_t successes, For how_long);
  FailingHeap(const FailingHeap&) = delete;
  FailingHeap& operator=(const FailingHeap&) = delete;
  ~FailingHeap();

  /// Whether an allocation has failed since the latest FailingHeap was made.
  [[nodiscard]] static bool has_struck();
};

}  // namespace verbena::test
