#pragma once

#include <strings.h>

#include <string_view>

namespace verbena::base {

inline std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(space) - first + 1);
}

inline bool equals_ignoring_case(std::string_view left, std::string_view right) noexcept {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length is passed.
  return left.size() == right.size() && ::strncasecmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace verbena::base
