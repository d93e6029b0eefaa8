#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

#include "support/support.hpp"
#include "verbena/base/address.hpp"

namespace verbena::test {
namespace {

TEST(Address, ReadsWhatPeopleType) {
  const std::vector<std::pair<const char*, const char*>> forms{{"storage-1:7471", "storage-1:7471"},
                                                               {"1.2.3.4:0", "1.2.3.4:0"},
                                                               {"[::1]:65535", "[::1]:65535"},
                                                               {":7471", ":7471"},
                                                               {"*:7471", ":7471"},
                                                               {" \thost:80\r\n", "host:80"},
                                                               {"host : 80", "host:80"},
                                                               {"host:0080", "host:80"}};
  for (const auto& [typed, clean] : forms) {
    EXPECT_EQ(Address(typed).to_string(), clean);
  }
  EXPECT_EQ(Address("[::1]:7").host(), "::1");
  EXPECT_EQ(Address("[::1]:7").port(), 7);
  EXPECT_EQ(Address("::1", 7).to_string(), Address("[::1]", 7).to_string());
}

TEST(Address, SaysWhatIsWrongWithTheText) {
  const std::vector<std::pair<const char*, const char*>> mistakes{{"", "no port"},
                                                                  {"host", "no port"},
                                                                  {"7471", "colon"},
                                                                  {"127.0.0.010:80", "octal"},
                                                                  {"[::1]", "no port"},
                                                                  {"host:", "port"},
                                                                  {"host:65536", "65536"},
                                                                  {"host:-1", "-1"},
                                                                  {"host:80x", "80x"},
                                                                  {"host:http", "http"},
                                                                  {"::1:7471", "brackets"},
                                                                  {"tcp://host:80", "scheme"},
                                                                  {"[host]:80", "[host]"},
                                                                  {"[::1:80", "[::1"},
                                                                  {"two words:80", "two words"}};
  for (const auto& mistake : mistakes) {
    EXPECT_ERROR(Address(mistake.first), Errc::invalid_argument, mistake.second) << mistake.first;
  }
  EXPECT_ERROR(Address(static_cast<const char*>(nullptr)), Errc::invalid_argument, "no port");
  EXPECT_ERROR(Address(std::string("a\0b:80", 6)), Errc::invalid_argument);
}

TEST(Address, DoesNotCutANumericHostShortAtAZeroByte) {
  EXPECT_ERROR(Address(std::string("127.0.0.1\0b:80", 14)), Errc::invalid_argument);
}

TEST(Address, NumbersAndTheEmptyHostNeedNoLookUp) {
  EXPECT_FALSE(Address("1.2.3.4:5").is_name() || Address("[::1]:5").is_name() || Address(":5").is_name());
  EXPECT_EQ(Address("1.2.3.4:5").resolve(0s), std::vector{SocketAddress::parse("1.2.3.4:5")});
  EXPECT_EQ(Address(":5").resolve(0s),
            (std::vector{SocketAddress::parse("[::]:5"), SocketAddress::parse("0.0.0.0:5")}));
}

TEST(Address, ANameResolvesToEachOfItsAddressesOnce) {
  const Address name("localhost:9");
  EXPECT_TRUE(name.is_name());
  const std::vector<SocketAddress> found = name.resolve(patience);
  EXPECT_EQ(std::ranges::count(found, SocketAddress::loopback(AddressFamily::ipv4, 9)), 1);
  EXPECT_TRUE(std::ranges::all_of(found, &SocketAddress::is_loopback));
}

TEST(SocketAddress, HasOneFormForEachAddress) {
  EXPECT_EQ(SocketAddress().to_string(), "0.0.0.0:0");
  EXPECT_EQ(SocketAddress::parse("[2001:DB8:0:0::1]:1").to_string(), "[2001:db8::1]:1");
  EXPECT_EQ(SocketAddress::parse("[::ffff:192.0.2.1]:1"), SocketAddress::parse("192.0.2.1:1"));
  EXPECT_EQ(SocketAddress::parse("[::1]:1").with_port(2), SocketAddress::loopback(AddressFamily::ipv6, 2));
  EXPECT_LT(SocketAddress::parse("192.0.2.9:9"), SocketAddress::parse("192.0.2.10:1"));
  EXPECT_ERROR(SocketAddress::parse("localhost:1"), Errc::invalid_argument, "numeric");
  EXPECT_ERROR(SocketAddress::parse(":1"), Errc::invalid_argument, "numeric");
}

TEST(SocketAddress, KnowsLoopbackAndWildcards) {
  for (const char* text : {"127.0.0.1:1", "127.255.0.9:1", "[::1]:1"}) {
    EXPECT_TRUE(SocketAddress::parse(text).is_loopback() && !SocketAddress::parse(text).is_wildcard())
        << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1"}) {
    EXPECT_TRUE(SocketAddress::parse(text).is_wildcard() && !SocketAddress::parse(text).is_loopback())
        << text;
  }
  EXPECT_FALSE(SocketAddress::parse("[7f00::1]:1").is_loopback());
}

TEST(SocketAddress, SurvivesTheTripThroughTheSystemsForm) {
  sockaddr_storage storage{};
  for (const char* text : {"[2001:db8::1]:65535", "[fe80::1%lo]:1", "192.0.2.1:258"}) {
    SocketAddress::parse(text).to_native(storage);
    EXPECT_EQ(SocketAddress::from_native(reinterpret_cast<const sockaddr&>(storage)).to_string(), text);
  }
  EXPECT_EQ(reinterpret_cast<const sockaddr_in&>(storage).sin_port, htons(258));
  EXPECT_EQ(SocketAddress().to_native(storage), sizeof(sockaddr_in));
  storage.ss_family = AF_UNIX;
  EXPECT_ERROR(SocketAddress::from_native(reinterpret_cast<const sockaddr&>(storage)),
               Errc::invalid_argument);
}

}  // namespace
}  // namespace verbena::test
