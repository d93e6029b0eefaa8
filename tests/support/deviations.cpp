#include "support/deviations.hpp"

#include <fnmatch.h>

#include <string>
#include <vector>

namespace verbena::test {
namespace {

struct Deviation {
  const char* target;  // A shell pattern for the target's name.
  const char* test;    // A shell pattern for "Suite.Case".
  const char* reason;  // What the device does instead.
};

// Where a device that is not ours departs from verbs. Such a test is skipped, with the reason. A feature that
// a connection's capabilities rule out needs no entry, and the software device never gets one.
std::vector<Deviation> known_deviations() {
  return {
      // {"target", "Suite.Case", "reason"},
  };
}

bool matches_pattern(const char* pattern, std::string_view text) {
  return ::fnmatch(pattern, std::string(text).c_str(), 0) == 0;
}

}  // namespace

std::optional<std::string_view> deviation(std::string_view target, std::string_view test) {
  for (const Deviation& known : known_deviations()) {
    if (matches_pattern(known.target, target) && matches_pattern(known.test, test)) {
      return known.reason;
    }
  }
  return std::nullopt;
}

}  // namespace verbena::test
