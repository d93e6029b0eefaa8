#pragma once

#include "bench/test.hpp"

// The tests of MessageChannel, with its default window and its default size for small messages.

namespace verbena::cli {

std::unique_ptr<BenchServer> listen_for_messages(const Address& address, const ConnectionOptions& connection,
                                                 const Admission& admission);
Measurement measure_messages(const Address& address, const ConnectionOptions& connection, const Plan& plan);

}  // namespace verbena::cli
