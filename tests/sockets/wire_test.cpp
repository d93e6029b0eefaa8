// A peer that speaks the protocol by hand over verbs, and breaks its rules.

#include <endian.h>

#include <algorithm>
#include <bit>

#include "fixture.hpp"
#include "support/verbs/side.hpp"

namespace verbena::test {
namespace {

/// The private data of a connect or accept. Every field is big-endian.
struct RawGreeting {
  std::uint8_t version = 1;
  std::uint8_t flags = std::endian::native == std::endian::big ? 1 : 0;
  std::uint16_t credits = htobe16(16);
  std::uint32_t reserved = 0;
  std::uint64_t table_address = 0;
  std::uint32_t table_key = 0;
  std::uint32_t slots = htobe32(2);
  std::uint64_t buffer_address = 0;
  std::uint32_t buffer_key = 0;
  std::uint32_t buffer_length = htobe32(1024);
};

class RawClient {
 public:
  RawClient(const Target& target, const BasicSocket& listener)
      : side(Side::resolve(target, address_of(listener))) {
    for (int count = 0; count < 32; ++count) {
      side.post(receive(memory_.slice(2048, 4)));
    }
    greeting.table_address = htobe64(memory_.address());
    greeting.buffer_address = htobe64(memory_.address() + 1024);
    greeting.table_key = greeting.buffer_key = htobe32(memory_.remote_key());
  }

  /// Sends the first `size` bytes of the greeting, and returns how that ended.
  EventType connect(std::size_t size = sizeof(RawGreeting)) {
    side.id.connect(patience, {.private_data = std::as_bytes(std::span(&greeting, 1)).first(size)});
    const ConnectionEvent event = next_event(side.events);
    std::ranges::copy(event.private_data.bytes().first(std::min(event.private_data.size(), sizeof answer)),
                      reinterpret_cast<std::byte*>(&answer));
    return event.type;
  }

  /// Writes `text` to the start of the server's first buffer.
  [[nodiscard]] SendRequest payload(std::string_view text) const {
    const RemoteBuffer buffer{be64toh(answer.buffer_address), be32toh(answer.buffer_key), text.size()};
    return write(Slice::unregistered(std::as_bytes(std::span(text))), buffer).inlined();
  }

  /// Posts the payload of `text`, and then delivers `message`.
  void say(std::uint32_t message, std::string_view text = {}) const {
    if (side.id.capabilities().iwarp_framing) {
      side.post({payload(text), send_inline(std::as_bytes(std::span(&message, 1)))});
    } else {
      side.post(payload(text).with_immediate(message));
    }
  }

  Side side;
  RawGreeting greeting;
  RawGreeting answer;

 private:
  MemoryRegion memory_ = side.memory(4096);
};

class Wire : public TargetTest {
 protected:
  ServerSocketChannel listener = listen_on(target());
};
VERBENA_ON_EVERY_TARGET(Wire);

TEST_P(Wire, TheGreetingAndMessagesAreThoseOfRsockets) {
  RawClient raw(target(), listener);
  ASSERT_EQ(raw.connect(), EventType::established);
  EXPECT_EQ(raw.answer.version, 1);
  EXPECT_EQ(be16toh(raw.answer.credits), 384);
  EXPECT_EQ(be32toh(raw.answer.slots), 2U);
  EXPECT_EQ(raw.answer.reserved, 0U);
  raw.say(0xE0000001);  // The old keepalive.
  raw.say(0x80010010);  // The same limit again, with the bit that rdma-core does not mask.
  raw.say(2, "hi");
  raw.say(0xE0000002);
  auto server = listener.accept(patience).value();
  EXPECT_EQ(read_text(server, 2), "hi");
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Wire, OnIwarpAServerGivesTheClientTimeToSpeakFirst) {
  RawClient raw(target(), listener);
  const Deadline began = Clock::now();
  ASSERT_EQ(raw.connect(), EventType::established);
  auto server = listener.accept(patience).value();
  EXPECT_OK(server.write_all("hi", patience));
  EXPECT_TRUE(raw.side.next_receive().is_success());
  if (raw.side.id.capabilities().iwarp_framing) {
    EXPECT_GE(Clock::now() - began, 500ms);
  }
  server.set_option(socket_option::linger, 0ms);
}

TEST_P(Wire, ABackgroundCloseReachesASilentClient) {
  RawClient raw(target(), listener);
  ASSERT_EQ(raw.connect(), EventType::established);
  auto server = listener.accept(patience).value();
  server.set_option(socket_option::linger, 2 * patience);
  server.set_blocking(false);
  EXPECT_OK(server.close());
  EXPECT_TRUE(raw.side.next_receive().is_success());  // The first grant.
  EXPECT_TRUE(raw.side.next_receive().is_success());  // The disconnect.
  raw.side.await_end();
}

TEST_P(Wire, ABadMessageIsAProtocolErrorAfterTheGoodData) {
  // Empty data, more than the buffer holds, kinds that are not agreed, credits taken back, too many credits.
  for (const std::uint32_t message :
       {0U, 0x1FFFFFFFU, 0x20000001U, 0x60000001U, 0xC0000000U, 0x8000000FU, 0x80000011U}) {
    RawClient raw(target(), listener);
    ASSERT_EQ(raw.connect(), EventType::established);
    auto server = listener.accept(patience).value();
    raw.say(2, "ok");
    raw.say(message);
    EXPECT_EQ(read_text(server, 2), "ok");
    EXPECT_EQ(next_read(server), Errc::protocol_error) << std::hex << message;
  }
}

TEST_P(Wire, OnlyVerbenaMayWriteBytesAheadOfTheirImmediate) {
  for (const bool is_verbena : {false, true}) {
    RawClient raw(target(), listener);
    raw.greeting.flags |= is_verbena ? 0x80 : 0;
    ASSERT_EQ(raw.connect(), EventType::established);
    auto server = listener.accept(patience).value();
    server.set_option(socket_option::linger, 0ms);
    raw.side.post(raw.payload("hi"));
    raw.say(2);
    if (is_verbena || raw.side.id.capabilities().iwarp_framing) {
      EXPECT_EQ(read_text(server, 2), "hi");
    } else {
      EXPECT_EQ(next_read(server), Errc::protocol_error);
    }
  }
}

TEST_P(Wire, ABadGreetingIsRejectedAndTheListenerGoesOn) {
  const std::vector<void (*)(RawGreeting&)> flaws{
      [](RawGreeting& greeting) { greeting.version = 2; },
      [](RawGreeting& greeting) { greeting.credits = 0; },
      [](RawGreeting& greeting) { greeting.slots = htobe32(1); },
      [](RawGreeting& greeting) { greeting.buffer_address = ~std::uint64_t{0}; }};
  for (const auto flaw : flaws) {
    RawClient raw(target(), listener);
    flaw(raw.greeting);
    EXPECT_EQ(raw.connect(), EventType::rejected);
  }
  EXPECT_EQ(RawClient(target(), listener).connect(8), EventType::rejected);
  auto client = dial(target(), address_of(listener));
  EXPECT_EQ(listener.accept(patience)->remote_address(), client.local_address());
}

TEST_P(Wire, AServerThatIsNotASocketIsAProtocolError) {
  const Listener plain(target());
  auto client = new_client(target());
  client.set_blocking(false);
  client.connect(target().address(plain.port()), patience);
  const Side accepted = plain.next_request();
  accepted.id.accept();
  client.set_blocking(true);
  EXPECT_ERROR(client.finish_connect(), Errc::protocol_error, "socket");
}

}  // namespace
}  // namespace verbena::test
