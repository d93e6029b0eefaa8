#pragma once

#include <fmt/core.h>

#include <exception>
#include <string_view>
#include <utility>

#include "verbena/base/error.hpp"

namespace verbena::base {

/// The Error for an `errno` value. Where a limit ran out, the remedy names the limit and its value.
Error errno_error(int number, std::string_view operation);

/// Throws errno_error() for the current `errno`.
[[noreturn]] void throw_errno(std::string_view operation);

/// Passes on the result of a system call, or throws for the `errno` behind a negative one.
template <typename Integer>
Integer check_call(Integer result, std::string_view operation) {
  if (result < 0) {
    throw_errno(operation);
  }
  return result;
}

/// Throws an Error whose cause is formatted.
template <typename... Args>
[[noreturn]] void fail(Errc code, std::string_view operation, fmt::format_string<Args...> cause,
                       Args&&... args) {
  throw Error(code, operation, fmt::format(cause, std::forward<Args>(args)...));
}

/// The exception being handled, as an Error. Call it only from a catch block.
Error current_error(std::string_view operation);

/// The nearest Errc to the exception being handled, for a `noexcept` caller.
Errc current_errc() noexcept;

/// `error`, with its cause and remedy, under another operation's name.
Error restate(const Error& error, std::string_view operation);

}  // namespace verbena::base
