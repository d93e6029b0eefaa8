#pragma once

#include <type_traits>

namespace verbena {

/// True for the scoped enums whose values combine with `|`.
template <typename Enum>
inline constexpr bool is_flag_set = false;

/// A scoped enum whose values are sets of bits.
template <typename Enum>
concept FlagSet = is_flag_set<Enum>;

/// The union of two sets.
template <FlagSet Enum>
constexpr Enum operator|(Enum left, Enum right) noexcept {
  using Bits = std::underlying_type_t<Enum>;
  return static_cast<Enum>(static_cast<Bits>(left) | static_cast<Bits>(right));
}

/// The flags that are in both sets.
template <FlagSet Enum>
constexpr Enum operator&(Enum left, Enum right) noexcept {
  using Bits = std::underlying_type_t<Enum>;
  return static_cast<Enum>(static_cast<Bits>(left) & static_cast<Bits>(right));
}

/// Adds `right` to `left`.
template <FlagSet Enum>
constexpr Enum& operator|=(Enum& left, Enum right) noexcept {
  return left = left | right;
}

/// `set` less the flags in `removed`.
template <FlagSet Enum>
constexpr Enum without(Enum set, Enum removed) noexcept {
  using Bits = std::underlying_type_t<Enum>;
  return static_cast<Enum>(static_cast<Bits>(set) & ~static_cast<Bits>(removed));
}

/// Whether `set` holds every flag in `wanted`.
template <FlagSet Enum>
constexpr bool has(Enum set, Enum wanted) noexcept {
  return (set & wanted) == wanted;
}

}  // namespace verbena
