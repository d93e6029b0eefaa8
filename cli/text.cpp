#include "text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>

namespace verbena::cli {
namespace {

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower;
  for (const char letter : text) {
    lower += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

struct Quantity {
  double number = 0;
  std::string unit;  // In lower case.
};

std::optional<Quantity> split_quantity(std::string_view text) {
  text = trim(text);
  const char* const end = text.data() + text.size();
  Quantity quantity;
  const auto [rest, error] =
      std::from_chars(std::to_address(text.begin()), end, quantity.number, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(quantity.number)) {
    return std::nullopt;
  }
  quantity.unit = lower_case(trim({rest, end}));
  return quantity;
}

std::optional<double> bytes_in(const Quantity& quantity) {
  double scale = 1;
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const std::string& unit = quantity.unit;
    if (unit == prefix || unit == prefix + "b" ||
        (!prefix.empty() && (unit == prefix + "i" || unit == prefix + "ib"))) {
      return quantity.number * scale;
    }
    scale *= 1024;
  }
  return std::nullopt;
}

}  // namespace

std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto quantity = split_quantity(text);
  const auto bytes = quantity ? bytes_in(*quantity) : std::nullopt;
  if (!bytes) {
    throw std::invalid_argument(fmt::format("'{}' is not a size such as 4096, 4k, 4KiB or 1M", text));
  }
  // A count of bytes has no decimals, so the writer of 1.000 may well mean a thousand.
  if (*bytes != std::floor(*bytes) ||
      (*bytes == quantity->number && text.find('.') != std::string_view::npos)) {
    throw std::invalid_argument(fmt::format("'{}' is not a whole number of bytes, such as 1000", text));
  }
  if (*bytes < static_cast<double>(least) || *bytes > static_cast<double>(most)) {
    throw std::invalid_argument(fmt::format("'{}' is not between {} and {} bytes", text, least, most));
  }
  return static_cast<std::uint64_t>(*bytes);
}

std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const std::string_view digits = trim(text);
  const char* const end = digits.data() + digits.size();
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(std::to_address(digits.begin()), end, number);
  if (error != std::errc() || rest != end || number < least || number > most) {
    throw std::invalid_argument(fmt::format("'{}' is not a whole number from {} to {}", text, least, most));
  }
  return number;
}

std::chrono::milliseconds parse_seconds(std::string_view text) {
  static const std::map<std::string, double> milliseconds_in{
      {"", 1e3}, {"ms", 1}, {"s", 1e3}, {"sec", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}};
  if (const auto quantity = split_quantity(text); quantity && milliseconds_in.contains(quantity->unit)) {
    const std::chrono::duration<double, std::milli> time(quantity->number *
                                                         milliseconds_in.at(quantity->unit));
    if (time >= std::chrono::milliseconds(1) && time <= std::chrono::hours(24)) {
      return std::chrono::round<std::chrono::milliseconds>(time);
    }
  }
  throw std::invalid_argument(
      fmt::format("'{}' is not a time from 1ms to 24h, such as 30, 0.5s or 2m", text));
}

std::string normalise_name(std::string_view text) {
  std::string name = lower_case(trim(text));
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  std::uint64_t scale = 1;
  for (; bytes / scale >= 1024; scale *= 1024) {
    ++unit;
  }
  const int decimals = bytes % scale == 0 ? 0 : 2;
  return fmt::format("{:.{}f} {}", static_cast<double>(bytes) / static_cast<double>(scale), decimals,
                     units.at(unit));
}

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const auto next = static_cast<unsigned char>(index + 1 < text.size() ? text[index + 1] : 0);
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // The second set of controls, in UTF-8.
      result += fmt::format("\\u{:04x}", next);
      ++index;
    } else if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text[index];
    }
  }
  return result;
}

}  // namespace verbena::cli
