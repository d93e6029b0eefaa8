#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.hpp"

namespace verbena::base {

/// While this lives, a forked child finds private memory in the place of a shared mapping.
///
/// The kernel cannot copy a shared page on write, so each fork copies the pages in use, up to a total that
/// a fork and exec can bear. Past that the child maps the file privately: its writes are its own, but a page
/// that it has not written follows the parent's.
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
