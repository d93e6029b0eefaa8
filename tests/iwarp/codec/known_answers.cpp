#include <gtest/gtest.h>

#include <sstream>

#include "provider/software/iwarp/credits.hpp"
#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "transcript.hpp"

namespace verbena::software::iwarp {
namespace {

/// Reads bytes such as "00 0e c1".
std::vector<std::byte> hex(const std::string& text) {
  std::vector<std::byte> bytes;
  std::istringstream in(text);
  for (unsigned value = 0; in >> std::hex >> value;) {
    bytes.push_back(static_cast<std::byte>(value));
  }
  return bytes;
}

std::vector<std::byte> with_crc(const Frame& frame) {
  std::vector<std::byte> stream;
  append_frame(stream, frame, true);
  return stream;
}

TEST(KnownAnswers, CrcIsCastagnolis) {
  EXPECT_EQ(Crc().add(hex("31 32 33 34")).add(hex("35 36 37 38 39")).value(), 0xe3069283);
}

TEST(KnownAnswers, FpdusMatchTheirWireForm) {
  EXPECT_EQ(with_crc({{.type = MessageType::write, .key = 1}}),
            hex("00 0e c1 40  00 00 00 01  00 00 00 00 00 00 00 00  eb d3 4c 5f"));
  EXPECT_EQ(with_crc({{.type = MessageType::send, .sequence = 1}, hex("41")}),
            hex("00 13 41 43  00 00 00 00  00 00 00 00  00 00 00 01  00 00 00 00  41 00 00 00  f1 96 71 99"));
}

TEST(KnownAnswers, RequestMatchesItsWireForm) {
  const auto bytes =
      make_request({.extension = false, .inbound_reads = 16, .outbound_reads = 16}, 2).encode();
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(bytes.data()), 16), "MPA ID Req Frame");
  EXPECT_EQ(std::vector(bytes.begin() + 16, bytes.end()), hex("50 02 00 04 80 10 c0 10"));
}

TEST(KnownAnswers, NoticesMatchTheDocumentedFormat) {
  std::vector<std::byte> stream;
  append_frame(stream, {Hello{.retries = 7}.encode().encode()}, false);
  EXPECT_EQ(stream, hex("00 0e c1 40  56 52 42 01  02 07 00 00 00 00 00 00  00 00 00 00"));
}

TEST(KnownAnswers, TerminateIsReadInTheRfcsFormAndInSiws) {
  EXPECT_EQ(Terminate::decode(hex("12 02 c0 00")).fault, Fault::no_receive);
  EXPECT_EQ(Terminate::decode(hex("21 02 03 00")).fault, Fault::no_receive);
  EXPECT_EQ(Terminate::decode(hex("10 00 07 00")).fault, Fault::invalid_source_key);
  EXPECT_EQ(describe({.fault = Fault::target_out_of_bounds, .segment = Segment{.key = 42, .offset = 4096}}),
            "the range lies outside the region, in a Write to key 0x2a at 0x1000 (Terminate 1/1/0x01)");
}

TEST(KnownAnswers, MaskedAtomicsFollowRfc7306) {
  const AtomicRequest halves{.operand = 0x0000'0001'0000'0001, .operand_mask = 0x8000'0000'8000'0000};
  EXPECT_EQ(halves.apply(0x0000'0005'ffff'ffff), 0x0000'0006'0000'0000);
  const AtomicRequest swap{.operation = AtomicRequest::Operation::compare_swap,
                           .operand = 0xaaaa,
                           .operand_mask = 0xff00,
                           .compare = 0x0034,
                           .compare_mask = 0x00ff};
  EXPECT_EQ(swap.apply(0x1234), 0xaa34);
  EXPECT_EQ(swap.apply(0x1235), 0x1235);
}

TEST(KnownAnswers, AnEchoedOfferDoesNotTurnTheExtensionOn) {
  const MpaFrame request = make_request({}, 2);
  MpaFrame reply = make_reply(request, {});
  EXPECT_TRUE(settle(Side::initiator, {}, request, reply).extension);
  reply.extension_offered = true;
  EXPECT_FALSE(settle(Side::initiator, {}, request, reply).extension);
}

TEST(KnownAnswers, ACreditGoesAloneOnlyIfNoAnswerIsLikelyToCarryIt) {
  ReceiveCredit credit;
  EXPECT_TRUE(credit.is_running_low(4));
  credit.announce(4);
  credit.on_consumed();
  EXPECT_FALSE(credit.is_running_low(12)) << "the answer to one message may be about to go";
  credit.on_consumed();
  EXPECT_TRUE(credit.is_running_low(12)) << "the peer does not wait for answers";
  credit.announce(4);
  credit.on_consumed();
  credit.announce(4);
  credit.on_consumed();
  EXPECT_TRUE(credit.is_running_low(12)) << "the peer has none left";
}

TEST(KnownAnswers, ADemandThatCrossedItsCreditIsNotRefused) {
  SendCredit sender;
  ReceiveCredit receiver;
  const Notice demand = sender.demand().value();
  EXPECT_EQ(receiver.announce(1), (Notice{Notice::Kind::credit, 1}));
  receiver.on_demand(static_cast<std::uint32_t>(demand.value));
  EXPECT_EQ(receiver.announce(1), std::nullopt);
  receiver.on_demand(2);
  EXPECT_EQ(receiver.announce(1), (Notice{Notice::Kind::not_ready, 1}));
  EXPECT_EQ(receiver.announce(1), std::nullopt);
}

}  // namespace
}  // namespace verbena::software::iwarp
