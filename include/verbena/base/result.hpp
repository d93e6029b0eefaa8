#pragma once

#include <cstdint>

#include "verbena/base/error.hpp"

namespace verbena {

namespace detail {
/// Says which call of a message channel failed, and why. Only the library knows its values.
enum class Explanation : std::uint16_t {};

/// Throws the Error that `explanation` puts into words.
[[noreturn]] VERBENA_API void throw_explained(Errc code, Explanation explanation);
}  // namespace detail

/// What the data path returns in place of throwing. It is true on success. A plain value.
class [[nodiscard]] Result {
 public:
  /// Success.
  constexpr Result() noexcept = default;
  /// The outcome `code`.
  constexpr Result(Errc code) noexcept : code_(code) {}
  /// For the library: the failure `code`, with what throw_if_failed() is to say of it.
  constexpr Result(Errc code, detail::Explanation explanation) noexcept
      : code_(code), extra_(is_explained | static_cast<std::uint32_t>(explanation)) {}

  /// Whether the call succeeded.
  [[nodiscard]] constexpr bool is_success() const noexcept { return code_ == Errc::none; }
  /// The same as is_success().
  constexpr explicit operator bool() const noexcept { return is_success(); }
  /// Why it failed, or Errc::none.
  [[nodiscard]] constexpr Errc code() const noexcept { return code_; }
  /// Whether `result.code()` is `code`.
  friend constexpr bool operator==(const Result& result, Errc code) noexcept { return result.code_ == code; }
  /// Throws Error unless the call succeeded.
  void throw_if_failed() const { throw_if_failed("call"); }

 protected:
  /// For a subclass that keeps a number of its own, below 2^31.
  constexpr Result(Errc code, std::uint32_t number) noexcept : code_(code), extra_(number) {}
  /// That number.
  [[nodiscard]] constexpr std::uint32_t extra() const noexcept { return extra_; }

  /// Throws an Error that names `operation`, unless the call succeeded.
  void throw_if_failed(const char* operation) const {
    if (!is_success()) [[unlikely]] {
      (extra_ & is_explained) != 0 ? detail::throw_explained(code_, static_cast<detail::Explanation>(extra_))
                                   : detail::throw_error(code_, operation);
    }
  }

 private:
  static constexpr std::uint32_t is_explained = 1U << 31U;

  Errc code_ = Errc::none;
  std::uint32_t extra_ =
      0;  // An explanation, or a subclass's number. They share it, so that a result fits in a register.
};

/// The outcome of closing a connection. It is closed either way, so this is the one result that may be
/// ignored.
class CloseResult : public Result {
 public:
  /// The outcome `outcome`.
  constexpr CloseResult(Result outcome = {}) noexcept : Result(outcome) {}
  /// The outcome `code`.
  constexpr CloseResult(Errc code) noexcept : Result(code) {}

  /// Throws Error unless it closed in good order.
  void throw_if_failed() const { Result::throw_if_failed("close"); }
};

/// The outcome of posting a chain. Success means queued, not completed.
class [[nodiscard]] PostResult : public Result {
 public:
  /// `accepted` requests were queued, and the next one was refused with `code`.
  constexpr PostResult(Errc code = Errc::none, std::uint32_t accepted = 0) noexcept
      : Result(code, accepted) {}

  /// How many requests, from the first on, were queued. Each of them will be reported once.
  [[nodiscard]] constexpr std::uint32_t accepted() const noexcept { return extra(); }
  /// Throws Error unless the whole chain was queued.
  void throw_if_failed() const {
    if (!is_success()) [[unlikely]] {
      detail::throw_post_error(code());
    }
  }
};

/// The outcome of polling or waiting. A poll that finds nothing is a success, and each completion has a
/// status of its own.
class [[nodiscard]] PollResult : public Result {
 public:
  /// `count` completions were stored, or none because of `code`.
  constexpr PollResult(Errc code = Errc::none, std::uint32_t count = 0) noexcept : Result(code, count) {}

  /// How many completions were stored.
  [[nodiscard]] constexpr std::uint32_t count() const noexcept { return extra(); }
  /// Throws Error if the call failed, and otherwise returns count().
  std::uint32_t throw_if_failed() const {  // NOLINT(modernize-use-nodiscard): also called only to check.
    Result::throw_if_failed("take completions");
    return extra();
  }
};

}  // namespace verbena
