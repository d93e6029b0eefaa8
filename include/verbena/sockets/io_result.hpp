#pragma once

#include <cstddef>

#include "verbena/base/result.hpp"

namespace verbena {

/// The outcome of a read or write on a socket. The end of the stream is Errc::disconnected, so
/// `while (auto got = socket.read(buffer))` stops there. Socket::error() has the detail of a broken
/// connection.
class [[nodiscard]] IoResult : public Result {
 public:
  /// `count` bytes were moved, and then the call ended with `code`.
  constexpr IoResult(Errc code = Errc::none, std::size_t count = 0) noexcept : Result(code), count_(count) {}

  /// How many bytes were moved. read_exactly() and write_all() may move some and then fail.
  [[nodiscard]] constexpr std::size_t count() const noexcept { return count_; }
  /// Whether the stream ended in good order. A peer's crash never counts.
  [[nodiscard]] constexpr bool is_end_of_stream() const noexcept { return code() == Errc::disconnected; }
  /// Throws Error if the call failed or the stream ended, and otherwise returns count().
  std::size_t throw_if_failed() const {  // NOLINT(modernize-use-nodiscard): also called only to check.
    Result::throw_if_failed("read or write a socket");
    return count_;
  }

 private:
  std::size_t count_;
};

}  // namespace verbena
