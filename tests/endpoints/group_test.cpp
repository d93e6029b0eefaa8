#include <future>
#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Grouping : public EndpointTest {};
VERBENA_ON_EVERY_TARGET(Grouping);

/// Gives all endpoints of a device one completion queue, and small queue pairs.
class SharingGroup final : public EndpointGroup<> {
 public:
  using EndpointGroup::EndpointGroup;
  ~SharingGroup() override { close_for_destruction(); }

  std::atomic<int> domains_made = 0;

 private:
  ProtectionDomain create_protection_domain(const Device& device) override {
    ++domains_made;
    return ProtectionDomain(device);
  }
  QueueAssignment create_completion_queue(Endpoint&, const Device& device, std::uint32_t) override {
    if (!queue_) {
      queue_ = CompletionQueue(device);
    }
    return {queue_};
  }
  QueuePair create_queue_pair(Endpoint&, const ConnectionId& id, const ProtectionDomain& domain,
                              QueuePairOptions options) override {
    options.sizes = {.sends = 16, .receives = 16};
    return id.create_queue_pair(domain, options);
  }

  CompletionQueue queue_;
};

TEST(Group, RaisesAShortEventTimeoutToTwoSeconds) {
  const auto factory = [] { return std::make_shared<NotingEndpoint>(); };
  EXPECT_EQ(EndpointGroup().event_timeout(), 2s);
  EXPECT_EQ(EndpointGroup(factory, 1999ms).event_timeout(), 2s);
  EXPECT_EQ(EndpointGroup(factory, -5s).event_timeout(), 2s);
  EXPECT_EQ(EndpointGroup(factory, 7s).event_timeout(), 7s);
}

TEST(Group, RefusesAFactoryThatMakesNothingNew) {
  EndpointGroup empty([] { return std::shared_ptr<Endpoint>(); });
  EXPECT_ERROR(empty.create_endpoint(), Errc::invalid_argument, "null");
  EndpointGroup stale([only = std::make_shared<Endpoint>()] { return only; });
  const auto first = stale.create_endpoint();
  EXPECT_ERROR(stale.create_endpoint(), Errc::invalid_argument, "not new");
}

TEST_P(Grouping, CloseEndsEveryMemberWithoutWaitingForTheEventTimeout) {
  EndpointGroup<NotingEndpoint> group({.event_timeout = 1h});
  const auto listener = listen(group);
  const auto [client, server] = connect_ends(group);
  const auto unused = group.create_endpoint();
  EXPECT_FALSE(group.is_closed());
  group.close();
  group.close();
  EXPECT_TRUE(group.is_closed() && listener->is_closed() && unused->is_closed());
  for (const auto& end : {client, server}) {
    EXPECT_TRUE(end->is_closed());
    EXPECT_EQ(end->queue_pair().state(), QueuePairState::closed);
    EXPECT_EQ(end->journal.lines(), (Lines{"set_up", "connected", "disconnected"}));
  }
  EXPECT_ERROR(group.create_endpoint(), Errc::closed);
  EXPECT_ERROR(group.create_server_endpoint(), Errc::closed);
  EXPECT_ERROR(group.allocate(8), Errc::closed);
}

TEST_P(Grouping, EndpointsAndBuffersOutliveTheirGroup) {
  std::optional<EndpointGroup<>> group(std::in_place);
  const Buffer buffer = group->allocate(64);
  const auto listener = listen(*group);
  const auto [client, server] = connect_ends(*group);
  auto method = client->prepare_post_send(send(buffer));
  group.reset();
  fill_pattern(buffer.bytes(), 1);
  EXPECT_TRUE(has_pattern(buffer.bytes(), 1));
  EXPECT_EQ(method.execute().code(), Errc::closed);
  EXPECT_EQ(client->wait_for_completion(forever).code(), Errc::closed);
  EXPECT_ERROR(client->allocate(8), Errc::closed);
  EXPECT_ERROR(listener->accept(forever), Errc::closed);
}

TEST_P(Grouping, ACallbackMayDestroyTheGroup) {
  Gate dialled;
  Gate destroyed;
  auto group = std::make_unique<EndpointGroup<>>();
  const auto listener = listen(*group);
  listener->accept_all([&](const auto&) {
    dialled.pass();
    group.reset();
    destroyed.open();
  });
  EndpointGroup clients;
  const auto client = dial(clients, listener->local_address());
  dialled.open();
  destroyed.pass();
  EXPECT_TRUE(client->wait_for_disconnect(patience));
  EXPECT_TRUE(listener->is_closed());
}

TEST_P(Grouping, OneBufferServesTheEndpointsOfSeveralDomains) {
  EndpointGroup owner;
  EndpointGroup other;
  const Buffer buffer = owner.allocate(16);
  const auto listener = listen(other, {.set_up = receive_words(buffer, 1)});
  const auto client = dial(owner, listener->local_address());
  const auto server = listener->accept(patience);
  ASSERT_NE(client->protection_domain(), server->protection_domain());
  fill_pattern(buffer.bytes().subspan(8), 9);
  ASSERT_OK(client->post_send(send(buffer.slice(8, 8))));
  next_receive(*server);
  EXPECT_TRUE(has_pattern(buffer.bytes().first(8), 9));
}

TEST_P(Grouping, ASubclassDecidesHowDomainsAndQueuesAreMade) {
  EndpointGroup servers;
  SharingGroup group;
  const auto listener = listen(servers, {.set_up = receive_words(servers.allocate(8), 1)});
  const auto first = dial(group, listener->local_address());
  const auto second = dial(group, listener->local_address());
  EXPECT_EQ(group.domains_made, 1);
  EXPECT_EQ(first->protection_domain(), group.protection_domain(first->protection_domain().device()));
  EXPECT_EQ(first->completion_queue(), second->completion_queue());
  EXPECT_LT(first->limits().sends, 400U);
  send_word(*second, 1);
  EXPECT_EQ(first->wait_for_completion(patience).throw_if_failed().queue_pair_number(),
            second->queue_pair().number());
}

TEST_P(Grouping, TheEndOfOneEndpointWakesItsWaitAndSparesASharedQueue) {
  EndpointGroup servers;
  SharingGroup group;
  const auto listener = listen(servers);
  const auto leaving = dial(group, listener->local_address());
  const auto peer = listener->accept(patience);
  const auto staying = dial(group, listener->local_address());
  {
    const std::jthread waiter(
        [&] { EXPECT_EQ(leaving->wait_for_completion(forever).code(), Errc::disconnected); });
    EXPECT_FALSE(leaving->wait_for_disconnect(a_moment));
    peer->disconnect();
  }
  EXPECT_EQ(staying->wait_for_completion(a_moment).code(), Errc::timed_out);
}

TEST_P(Grouping, AThreadlessGroupRefusesAQueueThatItCouldNotArm) {
  EndpointGroup servers;
  SharingGroup group({.threadless = true});
  EXPECT_ERROR(dial(group, listen(servers)->local_address()), Errc::invalid_argument, "completion_channel()");
}

TEST_P(Grouping, APassiveGroupRefusesAnActiveEndpoint) {
  EndpointGroup servers;
  EndpointGroup<EchoEndpoint> group;
  EXPECT_ERROR(dial(group, listen(servers)->local_address()), Errc::invalid_argument, "ActiveEndpointGroup");
}

TEST_P(Grouping, AForkedChildDestroysWhatItInheritedHarmlessly) {
  std::optional<ActiveEndpointGroup<EchoEndpoint>> servers(std::in_place);
  std::optional<EndpointGroup<>> clients(std::in_place);
  auto listener = listen(*servers);
  auto client = dial(*clients, listener->local_address());
  auto child = ChildProcess::fork([&] {
    EXPECT_TRUE(client->is_closed() && clients->is_closed() && listener->is_closed());
    EXPECT_EQ(client->wait_for_completion(forever).code(), Errc::closed);
    EXPECT_ERROR(listener->accept(forever), Errc::closed);
    EXPECT_ERROR(clients->create_endpoint(), Errc::closed);
    client.reset();
    listener.reset();
    clients.reset();
    servers.reset();
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(echo(*client, clients->allocate(8), 5), 5U);
}

VERBENA_PEER(accepts_all) {
  const Target target = Target::parse(arguments.at(0));
  ActiveEndpointGroup<EchoEndpoint> group({.group = {.transports = target.server}});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(target.address());
  tell_parent(listener->local_address().to_string());
  hear_parent();
}

// With no receipts, a close confirms delivery with a read, which a stopped peer never answers.
TEST_P(Grouping, ClosingWaitsForAllStoppedPeersAtOnce) {
  if (target().client != Transport::tcp || !target().is_software()) {
    GTEST_SKIP() << "it needs the tcp transport at both ends";
  }
  constexpr int many = 8;
  auto server = ChildProcess::peer("accepts_all", {target().to_string()});
  const Address address = server.read_line();
  EndpointGroup alone;
  EndpointGroup crowd;
  std::vector<std::shared_ptr<Endpoint>> endpoints;
  for (int index = 0; index <= many; ++index) {
    endpoints.push_back(
        dial(index == 0 ? alone : crowd, address, {.connection = {.iwarp_extension = false}}));
  }
  server.stop();
  for (const auto& endpoint : endpoints) {
    ASSERT_OK(endpoint->post_send(send({}).signaled()));
    ASSERT_TRUE(endpoint->wait_for_completion(patience));
  }
  const auto time_to_close = [](EndpointGroup<>* group) {
    const Deadline start = Clock::now();
    EXPECT_EQ(group->close().code(), Errc::unconfirmed);
    return Clock::now() - start;
  };
  auto for_one = std::async(std::launch::async, time_to_close, &alone);
  const Clock::duration for_many = time_to_close(&crowd);
  EXPECT_LT(for_many, for_one.get() * (many / 2));
}

}  // namespace
}  // namespace verbena::test
