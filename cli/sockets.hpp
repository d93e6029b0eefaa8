#pragma once

#include "verbena/cm/connection_options.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena::cli {

/// Listens on the first of `address`'s addresses that works.
ServerSocket listen_for_sockets(const Address& address, const ConnectionOptions& connection);

/// Connects to the first of `address`'s addresses that answers.
Socket connect_socket(const Address& address, const ConnectionOptions& connection);

/// Throws if `result` is a failure, with all that `socket` knows about it.
void check_socket(const Socket& socket, const Result& result, std::string_view operation);

}  // namespace verbena::cli
