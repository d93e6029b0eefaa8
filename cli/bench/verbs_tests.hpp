#pragma once

#include "bench/test.hpp"

// The tests of plain verbs. The name of a test, such as "write-bw", says which request it measures and how.

namespace verbena::cli {

std::unique_ptr<BenchServer> listen_for_verbs(const Address& address, const ConnectionOptions& connection,
                                              const Admission& admission);

Measurement measure_verbs(const Address& address, const ConnectionOptions& connection, const Plan& plan);

}  // namespace verbena::cli
