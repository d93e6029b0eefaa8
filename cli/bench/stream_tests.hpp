#pragma once

#include "bench/test.hpp"

// stream-lat and stream-bw, over blocking sockets.

namespace verbena::cli {

std::unique_ptr<BenchServer> listen_for_socket_tests(const Address& address,
                                                     const ConnectionOptions& connection,
                                                     const Admission& admission);
Measurement measure_sockets(const Address& address, const ConnectionOptions& connection, const Plan& plan);

}  // namespace verbena::cli
