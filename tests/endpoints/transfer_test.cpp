#include <cerrno>
#include <random>
#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Transferring : public EndpointTest {};
VERBENA_ON_EVERY_TARGET(Transferring);

constexpr std::uint64_t block_count = 64;

VERBENA_PEER(storage_server) {
  const Target target = Target::parse(arguments.at(0));
  EndpointGroup group({.transports = target.server});
  const Buffer disk =
      group.allocate(block_count * 4096, {.access = Access::local_write | Access::remote_write});
  const auto offer_disk = [&](Endpoint& endpoint) {
    endpoint.set_private_data(endpoint.remote(disk).encode());
    endpoint.post_receive(receive()).throw_if_failed();
  };
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address(), {.set_up = offer_disk});
  tell_parent(listener->local_address().to_string());
  const auto endpoint = listener->accept(patience);
  next_receive(*endpoint);
  for (std::uint64_t block = 0; block < block_count; ++block) {
    EXPECT_TRUE(has_pattern(disk.bytes().subspan(block * 4096, 4096), block));
  }
  EXPECT_TRUE(endpoint->wait_for_disconnect(patience));
}

TEST_P(Transferring, APreparedWriteFillsAnotherProcessBlockByBlock) {
  auto child = ChildProcess::peer("storage_server", {target().to_string()});
  verbena::EndpointGroup group;
  auto endpoint = group.create_endpoint();
  endpoint->connect(child.read_line(), patience, on_target());
  const RemoteBuffer remote = RemoteBuffer::decode(endpoint->peer_private_data().bytes());

  auto buffer = group.allocate(1 << 20);
  auto write = endpoint->prepare_post_send({verbena::write(buffer.slice(0, 4096), remote).signaled()});
  for (std::uint64_t block = 0; block < block_count; ++block) {
    fill_pattern(buffer.bytes().first(4096), block);
    auto request = write.work_request(0);
    request.set_id(block);
    request.rdma().set_remote_address(remote.address + block * 4096);
    write.execute().throw_if_failed();
    EXPECT_EQ(endpoint->wait_for_completion(patience).throw_if_failed().id(), block);
  }
  ASSERT_OK(endpoint->post_send(send({}).signaled()));
  EXPECT_TRUE(endpoint->wait_for_completion(patience));
  EXPECT_EQ(endpoint->counters().sends_posted, block_count + 1);
  EXPECT_EQ(endpoint->counters().bytes_sent, block_count * 4096);
  endpoint->disconnect();
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(Transferring, AKilledPeerEndsAWaitThatHadNothingOutstanding) {
  auto child = ChildProcess::peer("storage_server", {target().to_string()});
  EndpointGroup group;
  const auto endpoint = dial(group, child.read_line());
  const std::jthread killer([&] { child.kill(); });
  const CompletionResult result = endpoint->wait_for_completion(patience);
  if (target().is_software()) {
    EXPECT_ERROR(result.throw_if_failed(), Errc::connection_reset, endpoint->remote_address().to_string());
  } else {  // The kernel says goodbye for a dead process, and it may sound like any other.
    EXPECT_TRUE(result.code() == Errc::disconnected || result.code() == Errc::connection_reset);
  }
}

TEST_P(Transferring, RegisteredMemoryIsReadableUntilItIsDeregistered) {
  EndpointGroup group;
  const auto [client, server] = connect_ends(group);
  std::vector<std::byte> memory = make_pattern(10000, 1);
  const Buffer source = server->register_memory(memory, {.access = Access::remote_read});
  const Buffer sink = client->allocate(10000, {.access = Access::local_write | Access::remote_write});
  const SendRequest request = read(sink, server->remote(source)).with_id(77).signaled();
  ASSERT_OK(client->post_send(request));
  ASSERT_TRUE(client->wait_for_completion(patience));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));

  server->deregister_memory(source);
  ASSERT_OK(client->post_send(request));
  const CompletionResult result = client->wait_for_completion(patience);
  EXPECT_TRUE(result.has_completion());
  EXPECT_ERROR(result.throw_if_failed(), result.completion().status(), "id 77");
}

TEST_P(Transferring, AFailedRequestIsRememberedAndThePeerIsNotLeftHanging) {
  EndpointGroup<NotingEndpoint> group;
  const auto [client, server] = connect_ends(group);
  const Buffer buffer = group.allocate(8);
  const MemoryRegion region = buffer.region_in(client->protection_domain());
  const Slice beyond = Slice::raw(region.address() + 4096, 8, region.local_key());
  ASSERT_OK(client->post_send({send(beyond).with_id(5), send(buffer).with_id(6)}));
  EXPECT_EQ(client->wait_for_completion(patience).code(), CompletionStatus::local_protection_error);
  EXPECT_ERROR(client->wait_for_completion(patience).throw_if_failed(), CompletionStatus::flushed, "id 5");
  EXPECT_EQ(client->wait_for_completion(patience).code(), Errc::connection_reset);
  EXPECT_TRUE(server->wait_for_disconnect(patience));
  client->close();
  EXPECT_ERROR(throw client->error().value(), CompletionStatus::local_protection_error,
               client->remote_address().to_string());
}

TEST_P(Transferring, AnEndedEndpointGivesItsCompletionsAndThenItsCause) {
  EndpointGroup group;
  const Buffer inbox = group.allocate(16);
  const auto [client, server] = connect_ends(group, {.set_up = receive_words(inbox, 2)});
  EXPECT_EQ(server->wait_for_completion(0s).code(), Errc::timed_out);
  send_word(*client, 1);
  ASSERT_TRUE(client->wait_for_completion(patience));
  client->disconnect();
  ASSERT_TRUE(server->wait_for_disconnect(patience));
  EXPECT_TRUE(server->wait_for_completion(forever));
  EXPECT_EQ(server->wait_for_completion(forever).code(), CompletionStatus::flushed);
  EXPECT_ERROR(server->wait_for_completion(forever).throw_if_failed(), Errc::disconnected);
  std::array<WorkCompletion, 4> completions;
  EXPECT_EQ(server->poll(completions).code(), Errc::disconnected);
}

TEST_P(Transferring, CloseWakesAWaitAndStillReportsEveryRequest) {
  EndpointGroup group;
  const Buffer inbox = group.allocate(24);
  const auto ends = connect_ends(group, {.set_up = receive_words(inbox, 3)});
  const std::jthread waiter([&] {
    for (std::uint64_t id = 0; id < 3; ++id) {
      const CompletionResult result = ends.server->wait_for_completion(forever);
      EXPECT_EQ(result.code(), CompletionStatus::flushed);
      EXPECT_EQ(result.completion().id(), id);
    }
    EXPECT_EQ(ends.server->wait_for_completion(forever).code(), Errc::closed);
  });
  EXPECT_FALSE(ends.server->wait_for_disconnect(a_moment));
  EXPECT_EQ(ends.server->close(), Errc::none);
}

TEST_P(Transferring, NumberedRoundTripsSurviveLateReposts) {
  EndpointGroup group;
  const Buffer inbox = group.allocate(8);
  const auto [client, server] = connect_ends(group);
  if (!client->capabilities().receiver_not_ready_retry) {
    GTEST_SKIP() << "a send cannot wait for a receive on this connection";
  }
  std::mt19937_64 random(random_seed());
  const auto carry = [&](const Endpoint& from, const Endpoint& to, std::uint64_t word) {
    const bool late = random() % 100 == 0;
    if (late) {
      send_word(from, word);
      std::this_thread::sleep_for(random() % 100 * 1us);
    }
    to.post_receive(receive_word(inbox, 0)).throw_if_failed();
    if (!late) {
      send_word(from, word);
    }
    // One thread drives both ends, so that the test's time does not depend on the scheduler.
    WorkCompletion completion;
    const Deadline deadline = Clock::now() + patience;
    while (to.poll({&completion, 1}).throw_if_failed() == 0 || !completion.is_receive()) {
      from.poll({&completion, 1}).throw_if_failed();
      if (Clock::now() > deadline) {
        throw std::runtime_error("the ping-pong has stalled");
      }
    }
    completion.throw_if_failed();
    return word_at(inbox, 0);
  };
  const std::uint64_t rounds = scaled(target().uses(Transport::tcp) ? 20'000 : 100'000);
  for (std::uint64_t round = 0; round < rounds; ++round) {
    ASSERT_EQ(carry(*client, *server, 2 * round), 2 * round);
    ASSERT_EQ(carry(*server, *client, 2 * round + 1), 2 * round + 1);
  }
}

TEST_P(Transferring, TheRequestedElementsAreGrantedOrRefusedByName) {
  EndpointGroup group;
  const std::uint32_t most = connect_ends(group).client->protection_domain().device().limits().max_elements;
  const std::uint32_t parts = std::min(10U, most);
  const Buffer source = group.allocate(parts * 200);
  const Buffer sink = group.allocate(parts * 100);
  const auto listener = listen(
      group, {.set_up = [&](Endpoint& endpoint) { endpoint.post_receive(receive(sink)).throw_if_failed(); }});
  const auto client = dial(group, listener->local_address(), {.queue_sizes = {.send_elements = parts}});
  EXPECT_GE(client->limits().send_elements, parts);
  std::vector<Slice> slices;
  for (std::uint32_t part = 0; part < parts; ++part) {
    fill_pattern(source.bytes().subspan(part * 200, 100), 3, part * 100);
    slices.push_back(source.slice(part * 200, 100));
  }
  ASSERT_OK(client->post_send(send(slices)));
  EXPECT_EQ(next_receive(*listener->accept(patience)).length(), parts * 100);
  EXPECT_TRUE(has_pattern(sink.bytes(), 3));
  EXPECT_ERROR(dial(group, listener->local_address(), {.queue_sizes = {.send_elements = most + 1}}),
               Errc::invalid_argument, "scatter/gather");
}

TEST_P(Transferring, AnOverfullChainSaysQueueFullAndHowFarItGot) {
  EndpointGroup group;
  const Buffer buffer = group.allocate(8, {.access = Access::all});
  const auto [client, server] = connect_ends(group, {}, {.queue_sizes = {.sends = 8}});
  const std::uint32_t slots = client->limits().sends;
  const std::vector chain(slots + 3, write({}, server->remote(buffer)).signaled());
  errno = EACCES;
  const PostResult result = client->post_send(chain);
  EXPECT_EQ(result.code(), Errc::queue_full);
  EXPECT_EQ(result.accepted(), slots);
  EXPECT_EQ(client->counters().queue_full, 1U);
  EXPECT_EQ(client->counters().sends_outstanding, slots);
}

TEST_P(Transferring, MoreSendsThanReceivesGoOnSteadilyAndThenPushBack) {
  EndpointGroup group;
  const Buffer inbox = group.allocate(8 * 256);
  const auto ends =
      connect_ends(group, {.set_up = receive_words(inbox, 256)}, {.queue_sizes = {.sends = 512}});
  if (!ends.client->capabilities().receiver_not_ready_retry) {
    GTEST_SKIP() << "a send cannot wait for a receive on this connection";
  }
  const std::uint64_t total = scaled(20'000);
  std::uint64_t sent = 0;
  const auto fill_send_queue = [&] {
    std::array<WorkCompletion, 64> completions;
    while (ends.client->poll(completions).throw_if_failed() != 0) {
    }
    while (ends.client->queue_pair().free_send_slots() > 0) {
      send_word(*ends.client, sent++);
    }
  };
  for (std::uint64_t expected = 0; expected < total; ++expected) {
    fill_send_queue();
    if (sent == expected) {
      ASSERT_TRUE(ends.client->wait_for_completion(patience));
      fill_send_queue();
    }
    const std::uint64_t slot = next_receive(*ends.server).id();
    ASSERT_EQ(word_at(inbox, slot), expected);
    ASSERT_OK(ends.server->post_receive(receive_word(inbox, slot)));
  }
  const std::uint64_t most = total + 256 + ends.client->limits().sends;
  EXPECT_TRUE(eventually([&] { return fill_send_queue(), sent >= most; }));
  EXPECT_EQ(ends.client->wait_for_completion(a_moment).code(), Errc::timed_out);
  EXPECT_EQ(ends.client->post_send(send({})).code(), Errc::queue_full);
  EXPECT_EQ(ends.client->close(), Errc::none);
  EXPECT_TRUE(ends.server->wait_for_disconnect(patience));
}

TEST_P(Transferring, AReceiverThatAllowsNoRetriesGivesABoundedError) {
  EndpointGroup group;
  const auto [client, server] = connect_ends(group, {.parameters = {.receiver_not_ready_retries = 0}});
  if (!client->capabilities().receiver_not_ready_retry) {
    GTEST_SKIP() << "a send cannot wait for a receive on this connection";
  }
  send_word(*client, 1);
  EXPECT_EQ(client->wait_for_completion(patience).code(), CompletionStatus::receiver_not_ready);
  EXPECT_GE(client->counters().receiver_not_ready, 1U);
  EXPECT_TRUE(server->wait_for_disconnect(patience));
}

}  // namespace
}  // namespace verbena::test
