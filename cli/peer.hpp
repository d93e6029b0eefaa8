#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

#include "command.hpp"
#include "verbena/base/address.hpp"

namespace verbena::cli {

/// How long a client tries to connect.
inline constexpr std::chrono::seconds connect_patience{10};

std::uint16_t parse_port(std::string_view text);
/// An Address, or a port alone.
Address parse_address(std::string_view text);

/// The one way in which subcommands name their peer.
class Peer {
 public:
  /// Declares `-l`, `--listen` and `--to`, which may have more `to_names`.
  void declare(Arguments& arguments, const std::string& listen_help, const std::string& to_help,
               const std::string& to_names = "--to");
  /// Also takes `ADDRESS` or `HOST PORT` for `--to`, after the subcommand's own operands.
  void declare_operands(Arguments& arguments);
  /// Call it before the fields are read. Throws UsageError if the command line named more than one peer.
  void resolve();

  std::optional<Address> listen;
  std::optional<Address> to;

 private:
  std::optional<std::string> host_;
  std::optional<std::uint16_t> port_;
};

/// Repeats `connect` while it throws Errc::refused, for `patience` in all: a client is often started
/// just before its server.
void retry_while_refused(const Address& address, const std::function<void(Deadline)>& connect,
                         std::chrono::seconds patience = connect_patience);

}  // namespace verbena::cli
