#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "verbena/base/error.hpp"

namespace verbena::detail {

/// As many whole values as fit in `bytes`.
template <typename Value>
std::span<Value> view_as(std::span<std::byte> bytes) {
  static_assert(std::is_trivially_copyable_v<Value>, "a device copies values as bytes");
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % alignof(Value) != 0) [[unlikely]] {
    throw_error(Errc::invalid_argument, "view memory as a type that it is not aligned for");
  }
  return {reinterpret_cast<Value*>(bytes.data()), bytes.size() / sizeof(Value)};
}

}  // namespace verbena::detail
