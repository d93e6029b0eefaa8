#include "support/target.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "support/deviations.hpp"
#include "support/scale.hpp"

namespace verbena::test {
namespace {

// A new transport enrols in every suite with one line here.
constexpr const char* default_targets =  //
    " shm=shm@127.0.0.1"                 //
    " tcp=tcp@127.0.0.1"                 //
    ;

Transport transport_named(std::string_view name) {
  for (const Transport transport : {Transport::hardware, Transport::shm, Transport::tcp}) {
    if (to_string(transport) == name) {
      return transport;
    }
  }
  throw std::invalid_argument("a target's transport is hardware, shm or tcp, not '" + std::string(name) +
                              "'");
}

}  // namespace

Target Target::parse(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::size_t at = text.find('@');
  if (at == std::string_view::npos || equals >= at || equals == 0 || at + 1 == text.size()) {
    throw std::invalid_argument("a target reads NAME=TRANSPORT@HOST or NAME=CLIENT/SERVER@HOST, not '" +
                                std::string(text) + "'");
  }
  const std::string_view ends = text.substr(equals + 1, at - equals - 1);
  const std::size_t slash = ends.find('/');
  return {.name = std::string(text.substr(0, equals)),
          .client = transport_named(ends.substr(0, slash)),
          .server = transport_named(slash == std::string_view::npos ? ends : ends.substr(slash + 1)),
          .host = std::string(text.substr(at + 1))};
}

std::string Target::to_string() const {
  return name + '=' + std::string(verbena::to_string(client)) + '/' +
         std::string(verbena::to_string(server)) + '@' + host;
}

std::ostream& operator<<(std::ostream& out, const Target& target) { return out << target.to_string(); }

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    std::istringstream list(environment_variable("VERBENA_TEST_TARGETS").value_or(default_targets));
    std::vector<Target> parsed;
    for (std::string entry; list >> entry;) {
      parsed.push_back(Target::parse(entry));
    }
    return parsed;
  }();
  return all;
}

void TargetTest::SetUp() {
  const ::testing::TestInfo& info = *::testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = info.name();
  const std::string test = info.test_suite_name() + ('.' + name.substr(0, name.find('/')));
  if (const auto reason = deviation(target().name, test)) {
    GTEST_SKIP() << target().name << " deviates: " << *reason;
  }
}

}  // namespace verbena::test
