#include "support/support.hpp"
#include "verbena/base/transport.hpp"

namespace verbena::test {
namespace {

TEST(TransportSet, ReadsWhatPeopleType) {
  const TransportSet no_tcp{Transport::hardware, Transport::shm};
  for (const char* text :
       {"hardware,shm", "shm,hardware", " Hardware , SHM\n", "shm hardware", "shm,shm,hardware,"}) {
    EXPECT_EQ(TransportSet::parse(text), no_tcp) << text;
  }
  EXPECT_EQ(TransportSet::parse("AUTO"), TransportSet::all());
  EXPECT_EQ(no_tcp.to_string(), "hardware,shm");
  EXPECT_EQ(TransportSet::all().without(Transport::tcp), no_tcp);
  EXPECT_EQ(no_tcp | Transport::tcp, TransportSet::all());
}

TEST(TransportSet, NamesTheWordThatItDoesNotKnow) {
  EXPECT_ERROR(TransportSet::parse("shm,rdma"), Errc::invalid_argument, "'rdma'");
  EXPECT_ERROR(TransportSet::parse("sh"), Errc::invalid_argument, "hardware, shm and tcp");
  EXPECT_ERROR(TransportSet::parse(" , "), Errc::invalid_argument);
}

VERBENA_PEER(default_transports) {
  EXPECT_EQ(TransportSet(Transport::tcp).or_default(), TransportSet(Transport::tcp));
  try {
    tell_parent(TransportSet().or_default().to_string());
  } catch (const Error& error) {
    tell_parent(error.operation());
  }
}

TEST(TransportSet, TheEnvironmentStandsInOnlyForAnEmptySet) {
  const std::vector<std::pair<std::string, std::string>> cases{{"", "hardware,shm,tcp"},
                                                               {"auto", "hardware,shm,tcp"},
                                                               {"shm", "shm"},
                                                               {"pigeon", "read VERBENA_TRANSPORT"}};
  for (const auto& [setting, expected] : cases) {
    ChildProcess child =
        ChildProcess::peer("default_transports", {}, {.environment = {"VERBENA_TRANSPORT=" + setting}});
    EXPECT_EQ(child.read_line(), expected);
    EXPECT_EQ(child.wait(), 0);
  }
}

}  // namespace
}  // namespace verbena::test
