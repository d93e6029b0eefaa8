#pragma once

#include <concepts>

#include "verbena/base/result.hpp"

namespace verbena {

/// A call that is prepared once and executed many times.
///
/// - `execute()` runs it with its current arguments. It never throws.
/// - `is_success()` says whether the latest run succeeded, and is false before the first.
/// - `is_valid()` says whether it can still run.
/// - `free()` releases it, as the destructor does. Later runs fail with Errc::freed.
///
/// A method can be moved but not copied. It belongs to one thread at a time, and keeps the object that it was
/// prepared on alive. A default-constructed or moved-from method counts as freed.
template <typename Method>
concept StatefulMethod = std::movable<Method> && requires(Method method, const Method& prepared) {
  { method.execute() } noexcept -> std::convertible_to<Result>;
  { prepared.is_success() } noexcept -> std::same_as<bool>;
  { prepared.is_valid() } noexcept -> std::same_as<bool>;
  { method.free() } noexcept;
};

}  // namespace verbena
