// What a channel's errors say: the call, the true cause, and only ids that the application chose.

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class ChannelErrors : public ChannelTest {};
VERBENA_ON_EVERY_TARGET(ChannelErrors);

TEST_P(ChannelErrors, EachMistakeHasItsOwnWords) {
  const Pair pair = connect_pair({}, {.max_message_size = 100});
  MessageChannel& client = *pair.client;
  const Buffer local = clients.allocate(4096);
  const Buffer place = servers.allocate(64, {.access = Access::all});
  const RemoteBuffer remote = pair.server->remote(place);
  constexpr Errc invalid = Errc::invalid_argument;
  EXPECT_ERROR(client.read(local, remote, patience).throw_if_failed(), invalid,
               "read on a channel: the local memory is longer");
  EXPECT_ERROR(client.write(local, remote, patience).throw_if_failed(), invalid,
               "write on a channel: the local memory is longer");
  EXPECT_ERROR(client.fetch_add(remote.slice(0, 4), 1, patience).throw_if_failed(), invalid,
               "run an atomic: the local memory is longer");
  EXPECT_ERROR(client.post(send(local), patience).throw_if_failed(), invalid, "Access::remote_read");
  EXPECT_ERROR(client.post(write({}, remote).with_immediate(1), patience).throw_if_failed(), invalid,
               "immediate data");
  EXPECT_ERROR(client.post(read(local.slice(0, 8), remote).inlined(), patience).throw_if_failed(), invalid,
               "cannot be inline");
  EXPECT_ERROR(client.receive_into(local, 5000, patience).throw_if_failed(), invalid, "offset");
  EXPECT_ERROR(client.send(local.bytes(), patience).throw_if_failed(), Errc::message_too_large,
               "send a message: the message is longer than the peer's max_message_size");
  ASSERT_OK(client.send("more than one byte", patience));
  EXPECT_ERROR(pair.server->receive_into(place, 63, patience).throw_if_failed(), Errc::message_too_large,
               "does not fit");
}

TEST_P(ChannelErrors, WhatWouldEndTheChannelIsRefusedBeforeItIsPosted) {
  const Pair pair = connect_pair();
  MessageChannel& client = *pair.client;
  const Buffer place = servers.allocate(64, {.access = Access::all});
  const RemoteBuffer remote = pair.server->remote(place);
  const auto expect_refusal = [&](const SendRequest& request, const char* words) {
    EXPECT_ERROR(client.post(request, patience).throw_if_failed(), Errc::invalid_argument, words);
  };

  const Buffer good = clients.allocate(8);
  const Buffer read_only = clients.allocate(8, {.access = Access::remote_read});
  const MemoryRegion read_only_region = client.protection_domain().allocate(8, {.access = Access::none});
  expect_refusal(read(read_only, remote), "Access::local_write");
  expect_refusal(read(read_only_region, remote), "Access::local_write");
  expect_refusal(read({good.slice(), read_only.slice()}, remote), "Access::local_write");
  expect_refusal(fetch_add(read_only, remote, 1), "Access::local_write");
  expect_refusal(fetch_add({}, remote.slice(4, 8), 1), "not aligned");

  const Slice dropped = clients.allocate(8).slice();
  expect_refusal(read(dropped, remote), "deregistered or dropped");
  expect_refusal(write(dropped, remote).inlined(), "deregistered or dropped");
  const MemoryRegion foreign = pair.server->protection_domain().allocate(8);
  expect_refusal(write(foreign, remote), "another protection domain");
  const std::vector<std::byte> plain = make_pattern(8, 1);
  expect_refusal(write(Slice::unregistered(plain), remote), "not registered");

  ASSERT_OK(client.write(read_only, remote, patience));
  ASSERT_OK(client.post(write(Slice::unregistered(plain), remote).inlined(), patience));
  ASSERT_OK(client.flush(patience));
  EXPECT_TRUE(has_pattern(place.bytes().first(8), 1));
}

TEST_P(ChannelErrors, ACallWithNoTimeLeavesTheChannelGood) {
  const Pair pair = connect_pair();
  constexpr std::size_t size = 1'000'000;
  const Buffer local = clients.allocate(size, {.access = Access::local_write | Access::remote_write});
  const Buffer place = servers.allocate(size, {.access = Access::remote_read});
  const RemoteBuffer remote = pair.server->remote(place);
  EXPECT_ERROR(pair.client->read(local, remote, 0s).throw_if_failed(), Errc::timed_out, "had passed already");
  EXPECT_EQ(pair.client->read(local, remote, Clock::now()), Errc::timed_out);

  send_numbered(*pair.server, size, 1);
  Errc code = Errc::none;
  ASSERT_TRUE(
      eventually([&] { return (code = pair.client->receive_into(local, 0, 0s).code()) != Errc::timed_out; }));
  EXPECT_EQ(code, Errc::none);
  EXPECT_TRUE(has_pattern(local.bytes(), 1));
  ASSERT_OK(pair.client->read(local, remote, patience));
}

TEST_P(ChannelErrors, ATimeoutSaysWhatWasAwaited) {
  // In a threadless group, no thread of the library's can fetch the message before the test asks for it.
  EndpointGroup<MessageChannel> group(
      [] { return std::make_shared<MessageChannel>(MessageOptions{.window = 1}); }, {.threadless = true});
  const auto listener = listen(servers);
  const auto receiver = group.create_endpoint();
  receiver->connect(listener->local_address(), patience, connect_options());
  const auto sender = listener->accept(patience);
  send_numbered(*sender, 100'000, 0);
  EXPECT_ERROR(sender->send({}, 0s).throw_if_failed(), Errc::timed_out, "window is full");
  EXPECT_ERROR(sender->flush(0s).throw_if_failed(), Errc::timed_out,
               "flush a channel: the peer has yet to fetch");
  EXPECT_ERROR(sender->receive(0s).throw_if_failed(), Errc::timed_out, "no message came");
  next_message(*receiver);
}

TEST_P(ChannelErrors, AnEndSaysWhoseItWas) {
  EXPECT_ERROR(clients.create_endpoint()->send({}, patience).throw_if_failed(), Errc::not_connected,
               "connect it first");
  const Pair pair = connect_pair();
  pair.client->disconnect();
  EXPECT_ERROR(pair.client->send({}, patience).throw_if_failed(), Errc::disconnected, "this side");
  EXPECT_ERROR(pair.server->receive(patience).throw_if_failed(), Errc::disconnected, "the peer");
  pair.server->close();
  EXPECT_ERROR(pair.server->send({}, patience).throw_if_failed(), Errc::closed, "this side");
}

TEST_P(ChannelErrors, AStaleKeyBlamesTheRequestByItsOwnIdAndNoDeath) {
  if (!target().is_software()) {
    GTEST_SKIP() << "drivers differ in the status that they give a refused read";
  }
  for (const bool calls_first : {true, false}) {
    const Pair pair = connect_pair();
    const Buffer local = clients.allocate(64);
    const Buffer place = servers.allocate(64, {.access = Access::remote_read});
    const RemoteBuffer remote = pair.server->remote(place);
    place.deregister();
    ASSERT_OK(pair.client->post(read(local, remote).with_id(42), patience));
    ASSERT_TRUE(calls_first || pair.client->wait_for_disconnect(patience));
    if (calls_first) {
      EXPECT_ERROR(pair.client->flush(patience).throw_if_failed(), Errc::connection_reset,
                   "the peer refused a request");
    }
    EXPECT_ERROR(throw pair.client->error().value(), CompletionStatus::remote_access_error,
                 "read (request id 42) with ");
    EXPECT_ERROR(pair.client->send({}, patience).throw_if_failed(), Errc::connection_reset,
                 "the peer refused a request");
    MessageResult at_owner = pair.server->receive(patience);
    EXPECT_ERROR(at_owner.throw_if_failed(), at_owner.code(), "this side refused");
  }
}

TEST_P(ChannelErrors, ARequestWithNoIdIsGivenNone) {
  if (!target().is_software()) {
    GTEST_SKIP() << "drivers differ in the status that they give a bad local key";
  }
  const Pair pair = connect_pair();
  const Buffer local = clients.allocate(64);
  const Buffer place = servers.allocate(64, {.access = Access::remote_read});
  const MemoryRegion region = local.region_in(pair.client->protection_domain());
  const Slice wrong_key = Slice::raw(region.address(), region.size(), ~region.local_key());
  EXPECT_ERROR(pair.client->read(wrong_key, pair.server->remote(place), patience).throw_if_failed(),
               Errc::connection_reset, "local memory was deregistered");
  EXPECT_TRUE(pair.client->error().value().operation().starts_with("read with "));
}

}  // namespace
}  // namespace verbena::test
