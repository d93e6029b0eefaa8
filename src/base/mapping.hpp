#pragma once

#include <cstddef>
#include <span>

#include "base/descriptor.hpp"
#include "base/pages.hpp"

namespace verbena::base {

/// A memfd of `size` zeros, sealed so that no holder can resize it. It is in no file system, so it cannot go
/// stale.
Descriptor create_shared_file(const char* name, std::size_t size);

/// Memory that may be shared with other processes.
class Mapping {
 public:
  Mapping() noexcept = default;

  /// Maps the first `size` bytes of a shared file. Throws Errc::protocol_error unless it is that long and
  /// cannot shrink, since touching a page past its end would be fatal.
  static Mapping of_file(const Descriptor& file, std::size_t size, bool writable);
  /// Private memory, for when there is no file to be had.
  static Mapping without_file(std::size_t size);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {static_cast<std::byte*>(pages_.get()), pages_.get_deleter().size};
  }
  /// A forked child then neither has it nor keeps its pages alive.
  void hide_from_children() const noexcept;
  /// Zeroes a part, and gives its whole pages back to the system.
  void release_pages(std::size_t offset, std::size_t size) const noexcept;

 private:
  Mapping(int file, std::size_t size, int protection, int flags);

  Pages pages_;
  bool has_file_ = false;
};

}  // namespace verbena::base
