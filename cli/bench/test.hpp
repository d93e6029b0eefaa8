#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string_view>

#include "bench/measurement.hpp"
#include "bench/plan.hpp"
#include "verbena/base/address.hpp"
#include "verbena/base/flags.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::cli {

/// How long either side of a test waits for a peer that should be answering.
inline constexpr std::chrono::seconds bench_patience{30};

/// The passive side of a test.
class BenchServer {
 public:
  virtual ~BenchServer() = default;

  [[nodiscard]] virtual SocketAddress address() const = 0;
  /// Waits for a client whose plan is admitted, turning others away, and serves it. Returns that plan.
  virtual Plan serve(Timeout timeout) = 0;
};

/// The options that only some tests take.
enum class Takes : std::uint8_t {
  nothing = 0,
  size = 1,  ///< Without this, the size is 8.
  chain = 2,
  memory = 4,
  rewrite = 8,
  idle_connections = 16,
};

/// A row of the table of tests.
struct BenchTest {
  std::string_view name;
  std::string_view summary;
  Takes takes;
  /// Binds a server, which checks each plan with `admission`.
  std::unique_ptr<BenchServer> (*listen)(const Address& address, const ConnectionOptions& connection,
                                         const Admission& admission);
  /// Connects, sends the plan, and carries it out.
  Measurement (*measure)(const Address& address, const ConnectionOptions& connection, const Plan& plan);
};

std::span<const BenchTest> bench_tests();

}  // namespace verbena::cli

template <>
inline constexpr bool verbena::is_flag_set<verbena::cli::Takes> = true;
