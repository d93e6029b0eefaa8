#pragma once

#include <fmt/format.h>

#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "verbena/base/error.hpp"

namespace verbena::base {

/// The value of an `RLIMIT_` resource, for a remedy.
std::string soft_limit(int resource);

/// Stands in for an Error that there is no memory to make. Only a process's first call can throw, and making
/// an event channel makes that call. Copying it needs no memory.
const Error& out_of_memory_error();

/// The Error that `make` returns, or out_of_memory_error(). For a failure that must be reported.
template <typename Make>
Error error_from(Make&& make) {
  try {
    return std::forward<Make>(make)();
  } catch (const std::bad_alloc&) {
    return out_of_memory_error();
  }
}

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

/// The code of `error`, or `otherwise` if that is of another category.
Errc errc_of(const Error& error, Errc otherwise) noexcept;

/// The nearest Errc to the exception being handled, for a `noexcept` caller.
Errc current_errc() noexcept;

/// `error`, with its cause and remedy, under another operation's name.
Error restate(const Error& error, std::string_view operation);

}  // namespace verbena::base
