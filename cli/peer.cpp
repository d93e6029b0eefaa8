#include "peer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "console.hpp"
#include "text.hpp"
#include "verbena/base/error.hpp"

namespace verbena::cli {

std::uint16_t parse_port(std::string_view text) {
  return static_cast<std::uint16_t>(parse_number(text, 0, UINT16_MAX));
}

Address parse_address(std::string_view text) {
  const bool is_port = text.find_first_not_of("0123456789 ") == std::string_view::npos && !text.empty();
  return is_port ? Address("", parse_port(text)) : Address(text);
}

void Peer::declare(Arguments& arguments, const std::string& listen_help, const std::string& to_help,
                   const std::string& to_names) {
  arguments.option("-l,--listen", "ADDRESS", listen_help,
                   [this](const auto& text) { listen = parse_address(text); });
  arguments.option(to_names, "ADDRESS", to_help, [this](const auto& text) { to = parse_address(text); });
}

void Peer::declare_operands(Arguments& arguments) {
  arguments.optional_operand("ADDRESS", "The same as --to", [this](const auto& text) { host_ = text; });
  arguments.optional_operand("PORT", "Its port, if ADDRESS has none",
                             [this](const auto& text) { port_ = parse_port(text); });
}

void Peer::resolve() {
  if (listen && to) {
    throw UsageError("give --listen or --to, not both");
  }
  if (host_ && (listen || to)) {
    throw UsageError(
        fmt::format("'{}' is a word too many: {} has the address", *host_, to ? "--to" : "--listen"));
  }
  try {
    if (host_) {
      to = port_ ? Address(*host_, *port_) : parse_address(*host_);
    }
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("ADDRESS: {}", error.what()));
  }
}

void retry_while_refused(const Address& address, const std::function<void(Deadline)>& connect,
                         std::chrono::seconds patience) {
  constexpr std::chrono::milliseconds pause{100};
  const Deadline deadline = Clock::now() + patience;
  for (bool is_first = true;; is_first = false) {
    try {
      // The last attempt has time enough to be refused, and so to name the cause.
      return connect(std::max(deadline, Clock::now() + 10 * pause));
    } catch (const Error& error) {
      if (error.code() != Errc::refused || Clock::now() >= deadline) {
        throw;
      }
    }
    if (is_first && has_terminal()) {
      print_error(
          fmt::format("nothing listens at {} yet; trying for {} s", address.to_string(), patience.count()));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace verbena::cli
