#include "sockets.hpp"

#include "command.hpp"
#include "peer.hpp"

namespace verbena::cli {
namespace {

TransportSet transports_for_sockets(const ConnectionOptions& connection) {
  if (!connection.crc) {
    throw UsageError("--no-crc does not apply to sockets, which always ask for the checksum");
  }
  return connection.transports;
}

}  // namespace

ServerSocket listen_for_sockets(const Address& address, const ConnectionOptions& connection) {
  ServerSocket server = open_server_socket({}, transports_for_sockets(connection));
  server.bind(address);
  return server;
}

Socket connect_socket(const Address& address, const ConnectionOptions& connection) {
  Socket socket;
  retry_while_refused(address, [&](Deadline deadline) {
    socket = open_socket({}, transports_for_sockets(connection));
    socket.connect(address, deadline);
  });
  return socket;
}

void check_socket(const Socket& socket, const Result& result, std::string_view operation) {
  if (!result) [[unlikely]] {
    const std::optional<Error> detail = socket.error();
    throw detail && detail->code() == result.code() ? *detail : Error(result.code(), operation);
  }
}

}  // namespace verbena::cli
