#include <gtest/gtest.h>

#include "bench/plan.hpp"
#include "copy/protocol.hpp"
#include "support/support.hpp"
#include "verbena/cm/connection_options.hpp"

namespace verbena::test {
namespace {

namespace copy = cli::copy;

TEST(CopyExchange, EveryMessageRoundTripsAndNoOtherLengthPasses) {
  for (const copy::Message& message : std::vector<copy::Message>{
           copy::Offer{5ULL << 30U}, copy::Grant{{.address = 1, .key = 2, .length = copy::window_size}},
           copy::Chunk{copy::slot_size}, copy::Credit{}, copy::End{{5ULL << 30U, UINT64_MAX}}, copy::Stored{},
           copy::Heartbeat{}}) {
    std::vector<std::byte> bytes = encode(message);
    EXPECT_EQ(copy::decode(bytes).index(), message.index());
    EXPECT_EQ(encode(copy::decode(bytes)), bytes);
    EXPECT_THROW(copy::decode(std::span(bytes).first(bytes.size() - 1)), cli::ProtocolError);
    bytes.emplace_back();
    EXPECT_THROW(copy::decode(bytes), cli::ProtocolError);
  }
}

TEST(CopyExchange, NumbersThatWouldLeaveTheWindowAreRefused) {
  for (const copy::Message& message :
       std::vector<copy::Message>{copy::Chunk{0}, copy::Chunk{copy::slot_size + 1},
                                  copy::Grant{{.length = copy::window_size - 1}}}) {
    EXPECT_THROW(copy::decode(encode(message)), cli::ProtocolError);
  }
}

TEST(CopyExchange, ALongCauseIsCutToFit) {
  const copy::Message failure = copy::decode(copy::encode(copy::Failure{std::string(1000, 'x')}));
  EXPECT_EQ(std::get<copy::Failure>(failure).cause, std::string(copy::max_failure_size, 'x'));
  EXPECT_THROW(copy::expect<copy::Credit>(failure), copy::PeerFailure);
  EXPECT_THROW(copy::expect<copy::Credit>(copy::Stored{}), cli::ProtocolError);
}

TEST(CopyExchange, TheChecksumIsCrc64XzHoweverTheDataIsSplit) {
  const auto digits = std::as_bytes(std::span(std::string_view("123456789")));
  copy::Tally tally;
  tally.add(digits.first(4));
  tally.add(digits.subspan(4));
  EXPECT_EQ(tally, (copy::Tally{.bytes = 9, .checksum = 0x995dc9bbdf1939fa}));
}

TEST(BenchExchange, APlanRoundTripsInPaddedPrivateData) {
  const cli::Plan plan{.test = "twelve-chars",
                       .size = cli::Plan::max_size,
                       .chain = 3,
                       .idle_connections = 5000,
                       .duration = 24h,
                       .memory = cli::Memory::ordinary,
                       .payload = cli::Payload::verified,
                       .wait = WaitMode::sleep,
                       .last = false};
  std::vector<std::byte> bytes = plan.encode();
  EXPECT_EQ(bytes.size(), cli::Plan::encoded_size);
  bytes.resize(max_connect_private_data);
  EXPECT_EQ(cli::Plan::decode(bytes), plan);
}

TEST(BenchExchange, APlanOutsideTheListenersLimitsIsRefused) {
  const cli::Admission admission{.test = "send-bw", .max_memory = 1 << 20, .max_idle_connections = 10};
  EXPECT_NO_THROW(
      static_cast<void>(admission.admit(cli::Plan{.test = "send-bw", .size = 512 << 10}.encode())));
  for (const cli::Plan& plan : std::vector<cli::Plan>{
           {.test = "send-lat"},
           {.test = "send-bw", .size = 0},
           {.test = "send-bw", .size = (512 << 10) + 1},
           {.test = "send-bw", .size = 4096, .chain = 64, .payload = cli::Payload::verified},
           {.test = "send-bw", .chain = 0},
           {.test = "send-bw", .chain = cli::Plan::max_chain + 1},
           {.test = "send-bw", .idle_connections = 11},
           {.test = "send-bw", .duration = 0ms},
           {.test = "send-bw", .wait = WaitMode{3}},
       }) {
    EXPECT_THROW(static_cast<void>(admission.admit(plan.encode())), cli::ProtocolError);
  }
}

}  // namespace
}  // namespace verbena::test
