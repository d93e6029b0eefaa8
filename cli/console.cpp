#include "console.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "text.hpp"

namespace verbena::cli {

void print_line(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  if (std::fputc('\n', stdout) == EOF || std::fflush(stdout) != 0) {
    throw_errno("write to", "standard output");
  }
}

void print_error(std::string_view message) noexcept {
  std::fprintf(stderr, "verbena: %s\n", printable(message).c_str());
}

bool has_terminal() noexcept { return isatty(STDERR_FILENO) == 1; }

void announce_listener(const Address& requested, const SocketAddress& bound) {
  if (requested.port() == 0 || has_terminal()) {
    fmt::print(stderr, "listening on {}\n", bound.to_string());
  }
}

void throw_errno(std::string_view action, std::string_view object) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(),
                          fmt::format("cannot {}{}{}", action, object.empty() ? "" : " ", object));
}

}  // namespace verbena::cli
