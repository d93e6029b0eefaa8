#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// What `verbena inject` tells a process. The command dials as for a status, and sends the order in place of
// the inquiry. The process answers `order_taken` before it carries the order out, since the program may
// exit at the first sign of a fault. If it refuses or fails, it says why. It hangs up once it is done.
namespace verbena::supervision {

inline constexpr std::string_view order_prefix = "inject 1 ";
inline constexpr std::string_view order_taken = "done";

struct Order {
  /// A device looks at no more of a caller's first bytes than an MPA request can have.
  static constexpr std::size_t longest_fault = 400;

  std::uint64_t identity = 0;
  std::uint64_t seed = 0;
  std::string fault{};  ///< Empty to clear all.

  [[nodiscard]] std::string to_words() const;
  /// Throws Errc::protocol_error unless they are whole.
  static Order from_words(std::string_view words);
};

}  // namespace verbena::supervision
