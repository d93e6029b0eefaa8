#pragma once

#include "provider/software/seams.hpp"

// Only the drop-in libibverbs sees a program free and unmap memory. A program on the C++ API has a second
// copy of this library, with a device and regions of its own. So each copy that has an observer asks the
// drop-in, by name, to be told.
namespace verbena::software {

/// `origin` is the address of instruments() in the drop-in's copy.
using ReleaseWatcher = void (*)(const happening::Released& release, const Seams& (*origin)()) noexcept;

/// The drop-in's function that takes a ReleaseWatcher.
inline constexpr const char* release_subscription = "verbena_report_releases";

/// From now on `seams` is told of happening::Released, if the drop-in is loaded.
void watch_releases(const Seams& seams) noexcept;

/// While one lasts, what its thread frees is known to be an instrument's own.
class OwnHeapUse {
 public:
  OwnHeapUse() noexcept { ++depth; }
  OwnHeapUse(const OwnHeapUse&) = delete;
  OwnHeapUse& operator=(const OwnHeapUse&) = delete;
  ~OwnHeapUse() { --depth; }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned depth = 0;
};

}  // namespace verbena::software
