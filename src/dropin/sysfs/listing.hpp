#pragma once

#include <dirent.h>

#include <cstddef>
#include <string_view>
#include <vector>

#include "dropin/sysfs/tree.hpp"

namespace verbena::dropin::sysfs {

/// What stands behind a `DIR` of ours: all its entries, as they were when it was opened.
class Listing {
 public:
  /// Returns null with `errno` set, or a `DIR` that owns `descriptor`.
  static DIR* open(const Node& node, int descriptor);
  /// For the host's directory at `path`, with the tree's names in it. It closes `host`.
  static DIR* merge(std::string_view path, DIR* host);
  /// Null for a `DIR` of the C library's.
  static Listing* of(DIR* stream) noexcept;

  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
  /// Null at the end.
  dirent64* next() noexcept { return position_ < entries_.size() ? &entries_[position_++] : nullptr; }
  [[nodiscard]] long tell() const noexcept { return static_cast<long>(position_); }
  void seek(long position) noexcept { position_ = static_cast<std::size_t>(position); }

 private:
  /// The C library's `DIR` starts with its descriptor, which is never negative.
  static constexpr int own_mark = -0x7662;

  void add(std::string_view name, ino_t number, unsigned char type);

  [[maybe_unused]] const int mark_ = own_mark;
  int descriptor_ = -1;
  std::vector<dirent64> entries_;
  std::size_t position_ = 0;
};

}  // namespace verbena::dropin::sysfs
