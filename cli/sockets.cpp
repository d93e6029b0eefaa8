#include "sockets.hpp"

#include "command.hpp"
#include "mailbox.hpp"

namespace verbena::cli {
namespace {

/// If all fail, the error is that of the last address.
template <typename Attempt>
auto try_each_address(const Address& address, const ConnectionOptions& connection, Attempt attempt) {
  if (!connection.crc) {
    throw UsageError("--no-crc does not apply to sockets, which always ask for the checksum");
  }
  const std::vector<SocketAddress> candidates = address.resolve(connect_patience);
  for (const SocketAddress& candidate : std::span(candidates).first(candidates.size() - 1)) {
    try {
      return attempt(candidate);
    } catch (const Error& error) {
      if (error.code() == Errc::address_in_use || error.code() == Errc::rejected) {
        throw;
      }
    }
  }
  return attempt(candidates.back());
}

}  // namespace

ServerSocket listen_for_sockets(const Address& address, const ConnectionOptions& connection) {
  return try_each_address(address, connection, [&](const SocketAddress& candidate) {
    ServerSocket server = open_server_socket(candidate.family(), connection.transports);
    server.bind(candidate);
    return server;
  });
}

Socket connect_socket(const Address& address, const ConnectionOptions& connection) {
  return try_each_address(address, connection, [&](const SocketAddress& candidate) {
    Socket socket = open_socket(candidate.family(), connection.transports);
    socket.connect(candidate, connect_patience);
    return socket;
  });
}

void check_socket(const Socket& socket, const Result& result, std::string_view operation) {
  if (!result) [[unlikely]] {
    const std::optional<Error> detail = socket.error();
    throw detail && detail->code() == result.code() ? *detail : Error(result.code(), operation);
  }
}

}  // namespace verbena::cli
