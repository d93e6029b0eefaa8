#pragma once

#include "bench/test.hpp"

// rpc-lat and rpc-rate: calls of a method that replies with its request.

namespace verbena::cli {

std::unique_ptr<BenchServer> listen_for_calls(const Address& address, const ConnectionOptions& connection,
                                              const Admission& admission);
Measurement measure_calls(const Address& address, const ConnectionOptions& connection, const Plan& plan);

}  // namespace verbena::cli
