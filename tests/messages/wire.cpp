#include "messages/wire.hpp"

#include <vector>

#include "support/support.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {
namespace {

using messages::FrameHeader;
using messages::FrameKind;
using messages::Greeting;

std::vector<std::byte> octets(std::initializer_list<unsigned> values, std::size_t zeros = 0) {
  std::vector<std::byte> bytes;
  for (const unsigned value : values) {
    bytes.push_back(static_cast<std::byte>(value));
  }
  bytes.resize(bytes.size() + zeros);
  return bytes;
}

TEST(MessageWire, AHeaderHasTheDocumentedBytes) {
  const FrameHeader header{.kind = FrameKind::update, .fetched = 5, .credits = 0x1234, .unloaded = 0x6789};
  std::vector<std::byte> frame(FrameHeader::size, std::byte{0xff});
  header.encode(frame.data());
  EXPECT_TRUE(same_bytes(frame, octets({3, 5, 0x12, 0x34, 0, 0, 0x67, 0x89})));
  EXPECT_EQ(FrameHeader::decode(frame), header);
}

TEST(MessageWire, EachKindOfFrameTakesOnlyItsOwnLength) {
  for (std::size_t length = 4; length < 40; ++length) {
    EXPECT_EQ(FrameHeader::decode(octets({1, 0, 0, 0}, length - 4)).has_value(), length >= 8) << length;
    EXPECT_EQ(FrameHeader::decode(octets({2, 0, 0, 0}, length - 4)).has_value(), length == 28) << length;
    EXPECT_EQ(FrameHeader::decode(octets({3, 0, 0, 1}, length - 4)).has_value(), length == 8) << length;
    EXPECT_EQ(FrameHeader::decode(octets({4, 0, 0, 0}, length - 4)).has_value(), length == 8) << length;
    EXPECT_EQ(FrameHeader::decode(octets({5, 1, 0, 0}, length - 4)).has_value(), length == 28) << length;
    EXPECT_EQ(FrameHeader::decode(octets({6, 0, 0, 0}, length - 4)).has_value(), length == 16) << length;
    EXPECT_EQ(FrameHeader::decode(octets({7, 0, 0, 0}, length - 4)).has_value(), length == 8) << length;
  }
}

TEST(MessageWire, UnknownKindsAndEmptyUpdatesAreRefused) {
  EXPECT_FALSE(FrameHeader::decode({}));
  EXPECT_FALSE(FrameHeader::decode(octets({0, 0, 0, 1}, 4)));
  EXPECT_FALSE(FrameHeader::decode(octets({8, 0, 0, 1}, 4)));
  EXPECT_FALSE(FrameHeader::decode(octets({5, 0, 0, 1}, 24)));
  EXPECT_FALSE(FrameHeader::decode(octets({3}, 7)));
}

TEST(MessageWire, AGreetingHasTheDocumentedBytesAndMayBePadded) {
  const auto bytes = octets(
      {'v', 'm', 's', '1', 0, 0, 0, 7, 0, 0, 1, 0, 0, 2, 0, 0, 'g', 'o', 'o', 'd', 'b', 'y', 'e', '1', 1},
      31);
  const Greeting greeting{.options = {.max_message_size = 0x20000, .small_message_size = 256, .window = 7},
                          .uses_eager_rings = true};
  EXPECT_TRUE(same_bytes(greeting.encode(), std::span(bytes).first(25)));
  EXPECT_TRUE(Greeting::decode(bytes).value().uses_eager_rings);
  EXPECT_FALSE(Greeting::decode(std::span(bytes).first(24)).value().uses_eager_rings);
  const MessageOptions options = Greeting::decode(bytes).value().options;
  EXPECT_EQ(options.max_message_size, 0x20000U);
  EXPECT_EQ(options.small_message_size, 256U);
  EXPECT_EQ(options.window, 7U);
}

TEST(MessageWire, AGreetingThatIsShortForeignOrOutOfRangeIsRefused) {
  auto good = Greeting().encode();
  EXPECT_FALSE(Greeting::decode(std::span(good).first(15)));
  good[3] = std::byte{'2'};
  EXPECT_FALSE(Greeting::decode(good));
  for (const MessageOptions bad : {MessageOptions{.window = 0}, MessageOptions{.window = 16385},
                                   MessageOptions{.small_message_size = (1U << 20U) + 1},
                                   MessageOptions{.max_message_size = (1U << 30U) + 1}}) {
    EXPECT_FALSE(Greeting::decode(Greeting{.options = bad}.encode()));
    EXPECT_ERROR(MessageChannel(bad), Errc::invalid_argument, "window is");
  }
}

TEST(MessageWire, NoOtherHeaderPassesForThatOfAPlainMessage) {
  const auto plain = octets({1, 0, 0x12, 0x34}, 4);
  EXPECT_EQ(FrameHeader::credits_of_plain_message(plain.data()), 0x1234U);
  for (const std::size_t index : {0U, 1U, 4U, 5U, 6U, 7U}) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      auto other = plain;
      other[index] ^= std::byte{1} << bit;
      EXPECT_GT(FrameHeader::credits_of_plain_message(other.data()), messages::largest_window) << index;
    }
  }
}

}  // namespace
}  // namespace verbena::test
