// Sends that find no receive.

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class ReceiverNotReady : public VerbsTest {};
VERBENA_ON_EVERY_TARGET(ReceiverNotReady);

TEST_P(ReceiverNotReady, ASendWaitsForItsReceive) {
  with_every_placement([&] {
    REQUIRE_CAPABILITY(receiver_not_ready_retry);
    for (const std::size_t size : {std::size_t{8}, 300 * kib}) {
      const MemoryRegion inbox = server.memory(size);
      client.post(send(client.pattern(size, 1)).with_id(1).signaled());
      EXPECT_TRUE(stays_empty(client.sends));
      server.post(receive(inbox).with_id(2));
      EXPECT_EQ(client.next_send(), succeeded(1));
      EXPECT_EQ(server.next_receive(), succeeded(2));
      EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
    }
  });
}

TEST_P(ReceiverNotReady, AWaitingSendHoldsBackLaterWrites) {
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(receiver_not_ready_retry);
    const MemoryRegion place = server.memory(8);
    client.run(read(client.memory(8), place.remote()));
    client.post({send({}), write(client.pattern(8, 1), place.remote()).signaled()});
    EXPECT_TRUE(stays_empty(client.sends));
    EXPECT_TRUE(is_zero(place.bytes()));
    server.post(receive());
    EXPECT_EQ(client.next_send(), succeeded(0));
  }
}

TEST_P(ReceiverNotReady, AWaitingSendDoesNotHoldBackAnEarlierWrite) {
  connect();
  REQUIRE_CAPABILITY(receiver_not_ready_retry);
  REQUIRE_CAPABILITY(immediate_data);
  const MemoryRegion place = server.memory(4 * kib);
  const MemoryRegion data = client.pattern(4 * kib, 1);
  // Several rounds, since over shm the first ones go before the client has mapped the memory.
  for (std::size_t round = 0; round < scaled(100); ++round) {
    server.post(receive());
    client.post({write(data, place.remote()).with_immediate(1),
                 write(data, place.remote()).with_id(1).signaled(), send({}).with_id(2).signaled()});
    ASSERT_EQ(client.next_send(), succeeded(1));
    server.post(receive());
    ASSERT_EQ(client.next_send(), succeeded(2));
    ASSERT_TRUE(server.next_receive().is_success() && server.next_receive().is_success());
  }
}

TEST_P(ReceiverNotReady, AWaitingSendDoesNotHoldUpTheOtherDirection) {
  for (const Placement placement : placements) {
    connect(placement);
    REQUIRE_CAPABILITY(receiver_not_ready_retry);
    const MemoryRegion source = client.pattern(200 * kib, 1);
    const MemoryRegion sink = server.memory(200 * kib);
    client.post(send(source));
    server.run(read(sink, source.remote()));
    EXPECT_TRUE(has_pattern(sink.bytes(), 1));
    hand_over(server, client);
  }
}

TEST_P(ReceiverNotReady, LimitedRetriesRunOut) {
  for (const std::uint8_t retries : {std::uint8_t{0}, std::uint8_t{2}}) {
    connect({}, {.parameters = {.receiver_not_ready_retries = retries}});
    REQUIRE_CAPABILITY(receiver_not_ready_retry);
    client.post({send({}).with_id(1), send({}).with_id(2)});
    EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::receiver_not_ready));
    EXPECT_EQ(client.next_send(), flushed(2));
    EXPECT_TRUE(client.fails());
    EXPECT_GE(client.queue.counters().receiver_not_ready, 1U);
  }
}

TEST_P(ReceiverNotReady, TheReceiverDecidesHowLongASendWaits) {
  connect({.parameters = {.receiver_not_ready_retries = 0}});
  REQUIRE_CAPABILITY(receiver_not_ready_retry);
  client.post(send({}).signaled());
  EXPECT_TRUE(stays_empty(client.sends));
  server.post(receive());
  EXPECT_EQ(client.next_send(), succeeded(0));
  server.post(send({}).with_id(1));
  EXPECT_EQ(server.next_send(), failed(1, CompletionStatus::receiver_not_ready));
}

TEST_P(ReceiverNotReady, AWriteWithImmediateNeedsAReceiveToo) {
  connect({}, {.parameters = {.receiver_not_ready_retries = 0}});
  REQUIRE_CAPABILITY(receiver_not_ready_retry);
  REQUIRE_CAPABILITY(immediate_data);
  client.post(write(client.memory(8), server.memory(8).remote()).with_immediate(1).with_id(1));
  EXPECT_EQ(client.next_send(), failed(1, CompletionStatus::receiver_not_ready));
}

TEST_P(ReceiverNotReady, WithNoRetriesAReceivePostedJustBeforeIsEnough) {
  connect({}, {.parameters = {.receiver_not_ready_retries = 0}});
  for (std::uint64_t round = 0; round < scaled(1000); ++round) {
    server.post(receive().with_id(round));
    client.run(send({}));
    ASSERT_EQ(server.next_receive(), succeeded(round));
  }
}

TEST_P(ReceiverNotReady, AnUnexpectedSendEndsAConnectionThatCannotRetry) {
  connect({.connection = {.iwarp_extension = false}},
          {.connection = {.iwarp_extension = false}, .parameters = {.receiver_not_ready_retries = 0}});
  client.post(send(client.memory(8)).signaled());
  const WorkCompletion done = client.next_send();
  EXPECT_TRUE(!done.is_success() || client.queue.capabilities().iwarp_framing);
  EXPECT_TRUE(client.fails());
}

TEST_P(ReceiverNotReady, MoreSendsThanReceivesMakeSteadyProgressAndThenWait) {
  constexpr std::uint64_t depth = 256;
  const std::uint64_t total = 2 * depth + scaled(4000);
  connect({.queue = {.sizes = {.sends = 2 * depth}}}, {.queue = {.sizes = {.receives = depth}}});
  REQUIRE_CAPABILITY(receiver_not_ready_retry);
  const MemoryRegion inbox = server.memory(8 * depth);
  std::uint64_t sent = 0;
  const auto send_next = [&] {
    client.post(send_inline(std::as_bytes(std::span(&sent, 1))).with_id(sent).signaled());
    ++sent;
  };
  for (std::uint64_t slot = 0; slot < depth; ++slot) {
    server.post(receive(inbox.slice(8 * slot, 8)).with_id(slot));
  }
  while (sent < 2 * depth) {
    send_next();
  }
  for (std::uint64_t number = 0; number < total; ++number) {
    const std::uint64_t slot = number % depth;
    ASSERT_EQ(server.next_receive(), succeeded(slot));
    ASSERT_EQ(load_word(inbox, 8 * slot), number);
    if (number + depth < total) {
      server.post(receive(inbox.slice(8 * slot, 8)).with_id(slot));
    }
    ASSERT_EQ(client.next_send(), succeeded(number));
    send_next();
  }
  EXPECT_TRUE(stays_empty(client.sends));
  EXPECT_EQ(client.id.close(), Errc::none);
  for (std::uint64_t number = total; number < sent; ++number) {
    ASSERT_EQ(client.next_send(), flushed(number));
  }
}

}  // namespace
}  // namespace verbena::test
