#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "supervision/finding.hpp"

namespace verbena::software {

/// The calls that a thread is in. Making one needs no heap.
struct RawStack {
  static constexpr std::size_t most_frames = 48;

  static RawStack capture() noexcept;

  std::size_t depth = 0;
  std::array<std::uintptr_t, most_frames> returns{};  // From the innermost call outward.
  std::array<std::uintptr_t, most_frames> frames{};   // The stack pointer before each of those calls.
};

struct Stack {
  std::size_t number;  // They count from 0.
  std::vector<supervision::CodeAddress> calls;
};

/// One Stack for each chain of calls. They last as long as this. Thread-safe.
class Stacks {
 public:
  /// The caller's. Unwinding takes microseconds, so it is done only the first time that a thread is here.
  [[gnu::noinline]] const Stack* here();
  const Stack* find(const RawStack& raw);

 private:
  /// Where an unwinding has found the return addresses. A thread that is as deep in its stack again, and has
  /// the same words there, is in the same calls: each return address says how large the next frame is.
  struct Trail {
    struct Mark {
      const std::uintptr_t* slot;
      std::uintptr_t word;
    };

    [[nodiscard]] bool is_current() const noexcept;

    std::uintptr_t depth;  // The frame of here().
    std::vector<Mark> marks;
    const Stack* stack;
  };

  void remember(std::uintptr_t depth, const RawStack& raw, const Stack* stack);

  std::mutex mutex_;  // The loader is never called under it.
  std::map<std::vector<std::uintptr_t>, Stack> stacks_;
  std::unordered_map<std::uintptr_t, std::list<Trail>> trails_;  // By their depth. They never go.

  /// Those that this thread has followed of late, which it finds with no lock.
  [[gnu::tls_model(
      "initial-exec")]] static inline constinit thread_local std::array<const Trail*, 4> recent{};
};

}  // namespace verbena::software
