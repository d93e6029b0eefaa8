#pragma once

#include <string_view>

#include "verbena/base/address.hpp"

namespace verbena::cli {

/// Writes `line` and a newline to stdout at once. Throws if that fails.
void print_line(std::string_view line);

/// Writes `message` to stderr as one line, after the program's name.
void print_error(std::string_view message) noexcept;

/// Whether a person is watching stderr.
bool has_terminal() noexcept;

/// Writes "listening on ADDRESS" to stderr, if a person is watching or `requested` left the port open.
void announce_listener(const Address& requested, const SocketAddress& bound);

/// Throws `std::system_error` for `errno`, which reads "cannot ACTION OBJECT: cause".
[[noreturn]] void throw_errno(std::string_view action, std::string_view object = {});

}  // namespace verbena::cli
