#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

// Values as people type and read them. The parsers ignore white space around the text, and throw
// `std::invalid_argument`, saying what they expected.

namespace verbena::cli {

/// Reads `4096`, `4k`, `4KiB` or `1.5M`, in any case. Every unit is a power of 1024.
std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most);

/// Reads a whole decimal number.
std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most);

/// Reads `2`, `0.5`, `2s` or `500ms`, from a millisecond to a day.
std::chrono::milliseconds parse_seconds(std::string_view text);

/// A choice as its table spells it: `Send_Lat` becomes `send-lat`.
std::string normalise_name(std::string_view text);

/// Such as "8 B", "4 KiB" or "1.50 GiB".
std::string format_size(std::uint64_t bytes);

/// `text` with its control characters escaped, so that it stays on one line and cannot drive a terminal.
std::string printable(std::string_view text);

}  // namespace verbena::cli
