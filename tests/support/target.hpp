#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/base/address.hpp"
#include "verbena/base/transport.hpp"

namespace verbena::test {

/// A way for two ends on this machine to reach each other. Suites run once for each.
///
/// `VERBENA_TEST_TARGETS` replaces the default ones with a list of `NAME=TRANSPORT@HOST`, or
/// `NAME=CLIENT/SERVER@HOST` where the ends differ, with spaces between. HOST is an address of this machine:
///
///     VERBENA_TEST_TARGETS='rxe0=hardware@192.0.2.1 mixed=tcp/hardware@198.51.100.1'
struct Target {
  std::string name;  ///< Ends the names of its tests, and is its key in the table of deviations.
  Transport client;  ///< The one transport that the connecting end allows.
  Transport server;  ///< The one transport that the listening end allows.
  std::string host;  ///< The numeric address to listen on and to connect to.

  /// Reads one entry of the list. Throws `std::invalid_argument`.
  static Target parse(std::string_view text);
  /// The form that parse() reads, which is how a peer process is told.
  [[nodiscard]] std::string to_string() const;
  /// The host with `port`.
  [[nodiscard]] Address address(std::uint16_t port = 0) const { return {host, port}; }
  /// Whether either end is on `transport`.
  [[nodiscard]] bool uses(Transport transport) const { return client == transport || server == transport; }
  /// Whether both ends are on the software device.
  [[nodiscard]] bool is_software() const { return !uses(Transport::hardware); }
};

/// For GoogleTest's messages.
std::ostream& operator<<(std::ostream& out, const Target& target);

/// The targets of this run.
const std::vector<Target>& targets();

/// The base of a suite that runs on every target. It skips the tests that the table of deviations lists for
/// the target, so a subclass's SetUp() calls this one first and returns if IsSkipped().
class TargetTest : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
  [[nodiscard]] static const Target& target() { return GetParam(); }
};

}  // namespace verbena::test

/// Runs the TEST_Ps of `Suite`, a TargetTest, on every target. They are named `Suite.Case/target`.
#define VERBENA_ON_EVERY_TARGET(Suite)                                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::verbena::test::targets()), \
                           [](const auto& instance) { return instance.param.name; })
