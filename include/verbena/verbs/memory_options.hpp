#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "verbena/base/flags.hpp"

namespace verbena {

/// Who may do what with registered memory. Sending from it is always allowed.
enum class Access : std::uint32_t {
  none = 0,           ///< Only as the source of sends and writes.
  local_write = 1,    ///< As the place for receives, and for the results of reads and atomics.
  remote_write = 2,   ///< A peer with the key may write. Needs local_write too.
  remote_read = 4,    ///< A peer with the key may read.
  remote_atomic = 8,  ///< A peer with the key may run atomics. Needs local_write too.
  all = 15,           ///< All of these.
};

/// Access values combine with `|`.
template <>
inline constexpr bool is_flag_set<Access> = true;

/// The caller's memory, as an argument: whatever converts to a `std::span` of bytes, but no temporary
/// container.
///
/// Const bytes are registered for reading alone. The default rights then mean Access::none,
/// Access::remote_read may be asked for, and the registration's `bytes()` are not for writing.
class MemorySpan {
 public:
  /// No bytes.
  constexpr MemorySpan() noexcept = default;
  /// Bytes that may be written.
  template <typename Range>
    requires std::is_convertible_v<Range, std::span<std::byte>>
  constexpr MemorySpan(Range&& memory)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
      : bytes_(std::span<std::byte>(std::forward<Range>(memory))) {}
  /// Const bytes.
  template <typename Range>
    requires(!std::is_convertible_v<Range, std::span<std::byte>> &&
             std::is_convertible_v<Range, std::span<const std::byte>> &&
             (std::is_lvalue_reference_v<Range> ||
              std::ranges::enable_borrowed_range<std::remove_cv_t<Range>>))
  constexpr MemorySpan(Range&& memory)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
      : bytes_(std::forward<Range>(memory)), is_const_(true) {}
  /// `size` bytes from `first` on.
  template <typename Iterator>
  constexpr MemorySpan(Iterator first, std::size_t size) : MemorySpan(std::span(first, size)) {}
  /// The bytes from `first` up to `last`.
  template <typename Iterator>
  constexpr MemorySpan(Iterator first, Iterator last) : MemorySpan(std::span(first, last)) {}

  /// The bytes.
  [[nodiscard]] constexpr std::span<const std::byte> bytes() const noexcept { return bytes_; }
  /// Whether they were given as const.
  [[nodiscard]] constexpr bool is_const() const noexcept { return is_const_; }

 private:
  std::span<const std::byte> bytes_;
  bool is_const_ = false;
};

/// How to register memory that the caller owns.
struct RegisterOptions {
  Access access = Access::local_write;  ///< No remote access unless it is asked for.
};

/// How to allocate registered memory. It starts out as zeros.
struct AllocateOptions {
  Access access = Access::local_write;  ///< No remote access unless it is asked for.
  std::size_t alignment = 64;           ///< A power of two.
  bool huge_pages = false;              ///< Align to huge pages, and ask the kernel to use them if it can.
  bool prefault = false;                ///< Take every page now, not on first touch.
};

}  // namespace verbena
