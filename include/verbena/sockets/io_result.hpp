#pragma once

#include <cstddef>
#include <cstdint>

#include "verbena/base/result.hpp"

namespace verbena {

namespace detail {
/// Which call an IoResult is the outcome of.
enum class IoCall : std::uint8_t { read, write };
}  // namespace detail

/// The outcome of a read or write on a socket. A plain value. The end of the stream is Errc::disconnected, so
/// `while (auto got = socket.read(buffer))` stops there. Socket::error() has the detail of a broken
/// connection.
class [[nodiscard]] IoResult : public Result {
 public:
  /// `count` bytes were moved, and then the call ended with `code`.
  constexpr IoResult(Errc code = Errc::none, std::size_t count = 0,
                     detail::IoCall call = detail::IoCall::read) noexcept
      : Result(code, static_cast<std::uint32_t>(call)), count_(count) {}

  /// How many bytes were moved. read_exactly() and write_all() may move some and then fail.
  [[nodiscard]] constexpr std::size_t count() const noexcept { return count_; }
  /// Whether the stream ended in good order: for a write, because the peer has closed. A crash never counts.
  [[nodiscard]] constexpr bool is_end_of_stream() const noexcept { return code() == Errc::disconnected; }
  /// Throws Error if the call failed or the stream ended, and otherwise returns count().
  std::size_t throw_if_failed() const {  // NOLINT(modernize-use-nodiscard): also called only to check.
    Result::throw_if_failed(static_cast<detail::IoCall>(extra()) == detail::IoCall::read
                                ? "read from a socket"
                                : "write to a socket");
    return count_;
  }

 private:
  std::size_t count_;
};

}  // namespace verbena
