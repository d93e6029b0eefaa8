#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/descriptor.hpp"

namespace verbena::base {

/// A memfd of `size` zeros, sealed so that no holder can resize it. It is in no file system, so it cannot go
/// stale.
Descriptor create_shared_file(const char* name, std::size_t size);

/// Owns a range from mmap().
class Mapping {
 public:
  Mapping() noexcept = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), has_file_(other.has_file_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(has_file_, other.has_file_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Maps the first `size` bytes of a shared file. Throws Errc::protocol_error unless it is that long and
  /// cannot shrink, since touching a page past its end would be fatal.
  static Mapping of_file(const Descriptor& file, std::size_t size, bool writable);
  /// Private memory, for when there is no file to be had.
  static Mapping without_file(std::size_t size);

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  /// A forked child then neither has it nor keeps its pages alive.
  void hide_from_children() const noexcept;
  /// Zeroes a part, and gives its whole pages back to the system.
  void release_pages(std::size_t offset, std::size_t size) const noexcept;

 private:
  Mapping(int file, std::size_t size, int protection, int flags);

  std::span<std::byte> bytes_;
  bool has_file_ = false;
};

}  // namespace verbena::base
