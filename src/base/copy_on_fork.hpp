#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.hpp"

namespace verbena::base {

/// While this lives, a forked child finds private memory in the place of a shared mapping.
///
/// The kernel cannot copy a shared page on write, so each fork copies the pages in use, as the kernel does
/// with those that an adapter has pinned. posix_spawn() and vfork() copy nothing.
class CopyOnFork {
 public:
  /// `bytes` maps `file` from its start. Both outlive this.
  CopyOnFork(const Descriptor& file, std::span<std::byte> bytes);
  CopyOnFork(const CopyOnFork&) = delete;
  CopyOnFork& operator=(const CopyOnFork&) = delete;
  ~CopyOnFork();

 private:
  std::byte* start_;
};

}  // namespace verbena::base
