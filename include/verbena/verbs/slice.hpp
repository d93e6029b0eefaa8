#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "verbena/base/error.hpp"

namespace verbena {

namespace detail {
struct Internals;
struct MemoryRecord;

/// Names one region or buffer, and no other even after that has gone.
struct MemoryId {
  MemoryRecord* record = nullptr;  // Null for memory that the library does not know.
  std::uint32_t stamp = 0;

  bool operator==(const MemoryId&) const = default;
};

/// Throws `std::out_of_range` unless the range lies within `size` bytes.
inline void check_range(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  if (offset > size || length > size - offset) [[unlikely]] {
    throw_bad_range(offset, length, size);
  }
}
}  // namespace detail

/// A range of local registered memory, taken from a MemoryRegion or a Buffer. A plain value, which keeps
/// nothing alive: once its source is gone, a request that names it ends in a local protection error. It does
/// not promise that the CPU can address the range.
class Slice {
 public:
  /// No bytes.
  constexpr Slice() noexcept = default;

  /// For experts: a range and the local key that covers it.
  static constexpr Slice raw(std::uint64_t address, std::uint64_t size, std::uint32_t local_key) noexcept {
    return {address, size, local_key, {}};
  }
  /// Memory that is not registered, which only an inline request can carry.
  static Slice unregistered(std::span<const std::byte> bytes) noexcept {
    return raw(reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), 0);
  }

  /// Where it starts.
  [[nodiscard]] constexpr std::uint64_t address() const noexcept { return address_; }
  /// Its length in bytes.
  [[nodiscard]] constexpr std::uint64_t size() const noexcept { return size_; }
  /// A part of it. Throws `std::out_of_range` if that does not fit.
  [[nodiscard]] Slice slice(std::uint64_t offset, std::uint64_t length) const {
    detail::check_range(offset, length, size_);
    return {address_ + offset, length, key_, {.record = record_, .stamp = stamp_}};
  }

 private:
  friend struct detail::Internals;

  constexpr Slice(std::uint64_t address, std::uint64_t size, std::uint32_t key,
                  detail::MemoryId source) noexcept
      : address_(address), size_(size), record_(source.record), stamp_(source.stamp), key_(key) {}

  std::uint64_t address_ = 0;
  std::uint64_t size_ = 0;
  detail::MemoryRecord* record_ = nullptr;
  std::uint32_t stamp_ = 0;
  std::uint32_t key_ = 0;  // A Buffer's depends on the domain, and is found on posting.
};

/// A range of a peer's memory, and the key that opens it. The owner makes one and sends it to the peer.
/// A plain value, which keeps nothing alive.
struct VERBENA_API RemoteBuffer {
  /// The size of the wire form: address (8), key (4) and length (8), each big-endian.
  static constexpr std::size_t encoded_size = 20;

  std::uint64_t address = 0;  ///< Where it starts, in the owner's memory.
  std::uint32_t key = 0;      ///< The remote key.
  std::uint64_t length = 0;   ///< Its length in bytes.

  /// A part of it. Throws `std::out_of_range` if that does not fit.
  [[nodiscard]] RemoteBuffer slice(std::uint64_t offset, std::uint64_t size) const {
    detail::check_range(offset, size, length);
    return {.address = address + offset, .key = key, .length = size};
  }
  /// The wire form, which is the same on every machine and in every release.
  [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
  /// Reads the wire form from the start of `bytes`. Throws Errc::invalid_argument if they are too few.
  static RemoteBuffer decode(std::span<const std::byte> bytes);

  /// Whether all fields agree.
  bool operator==(const RemoteBuffer&) const = default;
};

}  // namespace verbena
