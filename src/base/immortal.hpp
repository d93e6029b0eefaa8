#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "base/fork.hpp"

namespace verbena::base {

/// The one `Object`, made on first use and inherited by a forked child. Use it in place of a local static,
/// whose guard a child would wait on for ever if the fork came during that first use. It needs no heap, and
/// is never destroyed, since threads may use it while the process exits.
template <typename Object>
Object& immortal() {
  alignas(Object) static constinit std::array<std::byte, sizeof(Object)> storage{};
  static constinit std::atomic<Object*> object = nullptr;
  if (object.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
    const auto no_forks = block_forks();
    if (object.load(std::memory_order_relaxed) == nullptr) {
      object.store(new (storage.data()) Object(), std::memory_order_release);
    }
  }
  return *object.load(std::memory_order_relaxed);
}

}  // namespace verbena::base
