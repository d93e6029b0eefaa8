// One-sided requests on a channel, and messages that it does not copy.

#include <algorithm>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class ChannelRequests : public ChannelTest {
 protected:
  static constexpr std::size_t block = 50'000;
  static constexpr Access all_but_atomics = Access::local_write | Access::remote_read | Access::remote_write;

  static Buffer patterned(EndpointGroupBase& group, std::size_t blocks) {
    Buffer buffer = group.allocate(blocks * block, {.access = all_but_atomics});
    for (std::size_t number = 0; number < blocks; ++number) {
      std::ranges::copy(make_pattern(block, number), buffer.data() + number * block);
    }
    return buffer;
  }
};
VERBENA_ON_EVERY_TARGET(ChannelRequests);

TEST_P(ChannelRequests, AMessageFindsTheWritesBeforeItInPlace) {
  constexpr std::size_t blocks = 40;
  const auto [client, server] = connect_pair();
  const Buffer source = patterned(clients, blocks);
  std::vector<std::byte> memory(blocks * block);
  const Buffer store = servers.register_memory(memory, {.access = all_but_atomics});
  const RemoteBuffer remote = server->remote(store);
  for (std::size_t at = 0; at < memory.size(); at += block) {
    ASSERT_OK(client->post(write(source.slice(at, block), remote.slice(at, block)), patience));
    ASSERT_OK(client->send("written", patience));
  }
  ASSERT_OK(client->wait_for_requests(0, patience));
  for (std::size_t number = 0; number < blocks; ++number) {
    next_message(*server);
    ASSERT_TRUE(has_pattern(std::span(memory).subspan(number * block, block), number));
  }

  ASSERT_OK(client->read(source.slice(0, block), remote.slice(block, block), patience));
  EXPECT_TRUE(has_pattern(source.bytes().first(block), 1));
  ASSERT_OK(client->write(source.slice(2 * block, block), remote, patience));
  ASSERT_OK(client->read(source.slice(0, block), remote, patience));
  EXPECT_TRUE(has_pattern(source.bytes().first(block), 2));
}

TEST_P(ChannelRequests, AMessageAfterAReadLetsThePeerReuseItsMemory) {
  const auto pair = connect_pair();
  const Buffer target = clients.allocate(block, {.access = all_but_atomics});
  std::vector<std::byte> memory = make_pattern(block, 7);
  const Buffer offered = servers.register_memory(memory, {.access = Access::remote_read});
  ASSERT_OK(pair.client->post(read(target, pair.server->remote(offered)), patience));
  ASSERT_OK(pair.client->send("read", patience));
  next_message(*pair.server);
  std::ranges::fill(memory, std::byte{0});
  ASSERT_OK(pair.client->flush(patience));
  EXPECT_TRUE(has_pattern(target.bytes(), 7));
}

TEST_P(ChannelRequests, AtomicsGiveTheOldValue) {
  const auto [client, server] = connect_pair();
  const Buffer word = servers.allocate(8, {.access = Access::local_write | Access::remote_atomic});
  const RemoteBuffer remote = server->remote(word);
  if (!client->capabilities().atomics) {
    EXPECT_EQ(client->fetch_add(remote, 1, patience), Errc::unsupported);
    return;
  }
  EXPECT_EQ(client->fetch_add(remote, 5, patience).throw_if_failed(), 0U);
  EXPECT_EQ(client->compare_swap(remote, 5, 9, patience).throw_if_failed(), 5U);
  EXPECT_EQ(client->compare_swap(remote, 5, 1, patience).throw_if_failed(), 9U);
}

TEST_P(ChannelRequests, ABufferGoesIntoABufferInOrderWithOtherMessages) {
  const auto [client, server] = connect_pair();
  const Buffer source = patterned(clients, 3);
  const Buffer target = servers.allocate(block + 8, {.access = all_but_atomics});
  ASSERT_OK(client->post(send(source.slice(0, block)), patience));
  send_numbered(*client, 20, 1);
  ASSERT_OK(client->post(send(source.slice(2 * block, block)), patience));
  EXPECT_EQ(client->wait_for_requests(0, a_moment), Errc::timed_out);

  EXPECT_EQ(server->receive_into(target, 9, patience), Errc::message_too_large);
  const Message large = server->receive_into(target, 8, patience).throw_if_failed();
  EXPECT_EQ(large.bytes().data(), target.data() + 8);
  EXPECT_TRUE(is_numbered(large, block, 0));
  EXPECT_EQ(server->receive_into(target, 0, patience).throw_if_failed().size(), 20U);
  EXPECT_TRUE(has_pattern(target.bytes().first(20), 1));
  EXPECT_TRUE(is_numbered(next_message(*server), block, 2));
  ASSERT_OK(client->wait_for_requests(0, patience));
}

TEST_P(ChannelRequests, AWriteWaitsForTheAtomicThatFillsItsSource) {
  const auto [client, server] = connect_pair();
  if (!client->capabilities().atomics) {
    GTEST_SKIP() << "the device has no atomics";
  }
  std::array<std::uint64_t, 2> words{42, 0};
  const Buffer offered =
      servers.register_memory(std::as_writable_bytes(std::span(words)), {.access = Access::all});
  const Buffer found = clients.allocate(8);
  ASSERT_OK(client->post(fetch_add(found, server->remote(offered), 1), patience));
  ASSERT_OK(client->write(found, server->remote(offered).slice(8, 8), patience));
  ASSERT_OK(client->send("written", patience));
  next_message(*server);
  EXPECT_EQ(words[1], 42U);
}

TEST_P(ChannelRequests, AMessageThatIsNotFetchedHoldsUpNoRequest) {
  sizes.sends = 16;
  const auto [client, server] = connect_pair();
  const Buffer source = patterned(clients, 1);
  const Buffer target = patterned(servers, 1);
  ASSERT_OK(client->post(send(source), patience));
  for (int round = 0; round < 40; ++round) {
    ASSERT_OK(client->write(source.slice(0, 8), server->remote(target), patience));
  }
  EXPECT_TRUE(is_numbered(next_message(*server), block, 0));
}

TEST_P(ChannelRequests, AFlushWaitsForAReadAlsoFromAPeerThatIsClosing) {
  const auto [client, server] = connect_pair();
  std::vector<std::byte> memory(target().is_software() ? 16U << 20U : block, std::byte{7});
  const Buffer offered = servers.register_memory(memory, {.access = Access::remote_read});
  const Buffer copy = clients.allocate(memory.size(), {.access = all_but_atomics});
  send_numbered(*server, block, 1);
  ASSERT_OK(client->post(read(copy, server->remote(offered)), patience));
  server->disconnect();
  // The peer may leave before it has answered.
  EXPECT_TRUE(!client->flush(patience) || copy.bytes().back() == std::byte{7});
}

TEST_P(ChannelRequests, AFetchThatWasGivenUpIsNeverLent) {
  const auto [client, server] = connect_pair();
  const Buffer place = servers.allocate(4U << 20U, {.access = all_but_atomics});
  send_numbered(*client, target().is_software() ? place.size() : block, 1);
  bool has_arrived = false;
  ASSERT_TRUE(eventually([&, &receiver = *server] {
    has_arrived = receiver.receive_into(place, 0, std::chrono::microseconds(1)).is_success();
    return has_arrived || receiver.is_closed();
  }));
  EXPECT_FALSE(server->receive(a_moment));
}

TEST_P(ChannelRequests, WhatAChannelCannotCarryIsRefusedAndCostsNothing) {
  const auto [client, server] = connect_pair();
  const Buffer closed = clients.allocate(block);
  const Buffer open = patterned(servers, 1);
  EXPECT_EQ(client->post(send(closed), patience), Errc::invalid_argument);
  EXPECT_EQ(client->post(write(closed, server->remote(open)).with_immediate(1), patience),
            Errc::invalid_argument);
  ASSERT_OK(client->write(closed, server->remote(open), patience));
  ASSERT_OK(client->flush(patience));
}

TEST_P(ChannelRequests, ARequestThatThePeerRefusesEndsTheChannelWithItsCause) {
  const auto [client, server] = connect_pair();
  const Buffer source = patterned(clients, 1);
  const Buffer read_only = servers.allocate(block, {.access = Access::remote_read});
  EXPECT_FALSE(client->write(source, server->remote(read_only), patience));
  ASSERT_TRUE(client->wait_for_disconnect(patience));
  EXPECT_TRUE(client->error());
}

TEST_P(ChannelRequests, ATimeoutClosesTheChannelSoThatTheMemoryIsFree) {
  const auto [client, server] = connect_pair();
  std::vector<std::byte> memory(target().is_software() ? 64U << 20U : block);
  const Buffer offered = servers.register_memory(memory, {.access = Access::remote_read});
  const Buffer target = clients.allocate(memory.size(), {.access = all_but_atomics});
  const Result result = client->read(target, server->remote(offered), std::chrono::microseconds(1));
  // Either may win the race, but the request is never left under way.
  EXPECT_TRUE(result || result == Errc::timed_out);
  EXPECT_EQ(client->is_closed(), !result);
}

}  // namespace
}  // namespace verbena::test
