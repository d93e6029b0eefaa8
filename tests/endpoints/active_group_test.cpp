#include <sched.h>

#include <map>
#include <set>
#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Active : public EndpointTest {};
VERBENA_ON_EVERY_TARGET(Active);

/// Notes every callback, checks that none overlaps another, and runs a test's own code for completions.
class Probe final : public Noting<ActiveEndpoint> {
 public:
  using Action = std::function<void(Probe&, const WorkCompletion&)>;
  explicit Probe(Action action = {}) : action_(std::move(action)) {}

 private:
  template <typename Body>
  void alone(const Body& body) {
    EXPECT_EQ(running_++, 0);
    const std::shared_ptr<void> leave(nullptr, [this](void*) { --running_; });
    body();
  }
  void on_connected() override {
    alone([this] { Noting::on_connected(); });
  }
  void on_disconnected() override {
    alone([this] { Noting::on_disconnected(); });
  }
  void on_completion(const WorkCompletion& completion) override {
    alone([&] {
      journal.add(std::string(to_string(completion.status())));
      if (action_) {
        action_(*this, completion);
      }
    });
  }

  Action action_;
  int running_ = 0;  // Not atomic, so that ThreadSanitizer checks the hand-over between threads too.
};

auto probes(const Probe::Action& action) {
  return [action] { return std::make_shared<Probe>(action); };
}

/// The journal of a connection with so many successes and flushes.
Lines life_with(std::size_t successes, std::size_t flushes) {
  Lines lines{"set_up", "connected"};
  lines.insert(lines.end(), successes, "success");
  lines.insert(lines.end(), flushes, "flushed");
  lines.emplace_back("disconnected");
  return lines;
}

void send_words(const Endpoint& endpoint, std::uint64_t count) {
  for (std::uint64_t word = 0; word < count; ++word) {
    send_word(endpoint, word);
  }
  for (std::uint64_t word = 0; word < count; ++word) {
    endpoint.wait_for_completion(patience).throw_if_failed();
  }
}

TEST(ActiveGroup, RefusesImpossibleOptions) {
  EXPECT_ERROR(ActiveEndpointGroup<Probe>({.threads = 0}), Errc::invalid_argument);
  EXPECT_ERROR(ActiveEndpointGroup<Probe>({.queue_capacity = 0}), Errc::invalid_argument);
  EXPECT_ERROR(ActiveEndpointGroup<Probe>({.threads = 2, .cpus = {0, 99999}}), Errc::invalid_argument,
               "99999");
}

TEST_P(Active, EchoesInEveryWaitModeWithOneQueueAndWithSeveral) {
  for (const WaitMode mode : {WaitMode::spin_then_sleep, WaitMode::spin, WaitMode::sleep}) {
    ActiveEndpointGroup<EchoEndpoint> servers({.wait_mode = mode, .queue_capacity = 1});
    const auto listener = listen(servers);
    listener->accept_all();
    EndpointGroup group;
    const Buffer inbox = group.allocate(8);
    std::vector<std::shared_ptr<Endpoint>> clients;
    while (clients.size() < 4) {
      clients.push_back(dial(group, listener->local_address()));
      for (std::uint64_t word = 0; word < scaled(60); ++word) {
        ASSERT_EQ(echo(*clients[word % clients.size()], inbox, word), word);
      }
    }
  }
}

TEST_P(Active, CallbacksComeInOrderEvenFromClientsThatSendAndLeaveAtOnce) {
  ActiveEndpointGroup<Probe> servers({.threads = 2});
  const auto set_up = [](Endpoint& endpoint) {
    endpoint.post_receive(std::vector(5, receive())).throw_if_failed();
  };
  const auto listener = listen(servers, {.set_up = set_up});
  EndpointGroup clients;
  for (std::size_t round = 0; round < scaled(100); ++round) {
    const auto client = dial(clients, listener->local_address());
    ASSERT_OK(client->post_send({send({}), send({}), send({}).signaled()}));
    ASSERT_TRUE(client->wait_for_completion(patience));
    client->disconnect();
    const auto server = listener->accept(patience);
    ASSERT_EQ(server->journal.await(8), life_with(3, 2));
    EXPECT_TRUE(server->is_closed());
  }
}

TEST_P(Active, AConnectionThatFailsGetsItsReceivesBackAndThenOneHook) {
  EndpointGroup servers;
  const auto listener = listen(servers, {.screen = [](ConnectRequest& request) { request.reject(); }});
  ActiveEndpointGroup<Probe> group;
  const auto endpoint = group.create_endpoint();
  EXPECT_ERROR(endpoint->connect(listener->local_address(), patience,
                                 on_target({.set_up = receive_words(group.allocate(16), 2)})),
               Errc::rejected);
  group.close();
  EXPECT_EQ(endpoint->journal.lines(), (Lines{"set_up", "flushed", "flushed", "connect_failed"}));
}

TEST_P(Active, ClosingTheGroupDeliversWhatIsLeftBeforeItReturns) {
  for (const bool threadless : {false, true}) {
    ActiveEndpointGroup<Probe> group({.group = {.threadless = threadless}, .threads = 2});
    const SetUpHandler set_up = receive_words(group.allocate(800), 100);
    const auto [client, server] = connect_ends(group, {.set_up = set_up}, {.set_up = set_up});
    EXPECT_EQ(static_cast<Endpoint&>(*client).wait_for_completion(0s).code(), Errc::invalid_state);
    group.close();
    EXPECT_EQ(client->journal.lines(), life_with(0, 100));
    EXPECT_EQ(server->journal.lines(), life_with(0, 100));
  }
}

TEST_P(Active, ACallbackMayCloseItsEndpointOrCloseOrDestroyTheGroup) {
  std::optional<ActiveEndpointGroup<Probe>> group;
  const std::array<std::function<void(Probe&)>, 3> endings{
      [](Probe& probe) { probe.close(); }, [&](Probe&) { group->close(); }, [&](Probe&) { group.reset(); }};
  for (const bool threadless : {false, true}) {
    for (const auto& ending : endings) {
      Gate accepted;
      const auto end_on_success = [&](Probe& probe, const WorkCompletion& completion) {
        if (completion.is_success()) {
          accepted.pass();
          ending(probe);
        }
      };
      group.emplace(probes(end_on_success),
                    ActiveGroupOptions{.group = {.threadless = threadless}, .threads = 2});
      const Buffer inbox = group->allocate(24);
      const auto listener = listen(*group, {.set_up = receive_words(inbox, 3)});
      EndpointGroup clients;
      const auto client = clients.create_endpoint();
      client->start_connect(listener->local_address(), patience, on_target());
      const auto server = listener->accept(patience);
      ASSERT_TRUE(client->finish_connect(patience));
      accepted.open();
      send_word(*client, 1);
      ASSERT_TRUE(eventually([&] {
        if (threadless && group) {
          group->progress();
        }
        return server->journal.lines().back() == "disconnected";
      }));
      EXPECT_EQ(server->journal.lines(), life_with(1, 2));
      EXPECT_TRUE(client->wait_for_disconnect(patience));
      group.reset();
    }
  }
}

TEST_P(Active, AnExceptionIsReportedAndCostsNoOtherCompletionOnAnyQueue) {
  Journal errors;
  ActiveEndpointGroup servers(
      probes([](Probe&, const WorkCompletion&) { throw std::runtime_error("oops"); }),
      {.group = {.on_error = errors.error_handler()}, .wait_mode = WaitMode::sleep, .queue_capacity = 1});
  const Buffer inbox = servers.allocate(80);
  const auto listener = listen(servers, {.set_up = receive_words(inbox, 10)});
  EndpointGroup clients;
  std::vector<Ends<Endpoint, Probe>> connections;
  while (connections.size() < 2) {
    connections.push_back({dial(clients, listener->local_address()), listener->accept(patience)});
  }
  ASSERT_NE(connections[0].server->completion_queue(), connections[1].server->completion_queue());
  for (const auto& ends : connections) {
    send_words(*ends.client, 10);
    EXPECT_EQ(ends.server->journal.await(12).size(), 12U);
  }
  servers.close();
  EXPECT_EQ(errors.lines(), Lines(20, "run on_completion: oops"));
  EXPECT_EQ(connections[1].server->journal.lines(), life_with(10, 0));
}

TEST_P(Active, FullQueuesLoseNothingWhileTheCompletionThreadIsHeldUp) {
  constexpr std::uint32_t depth = 400;
  Gate gate;
  ActiveEndpointGroup servers(probes([&](Probe&, const WorkCompletion&) { gate.pass(); }),
                              {.queue_capacity = 500});
  const auto set_up = [](Endpoint& endpoint) {
    endpoint.post_receive(std::vector(depth, receive())).throw_if_failed();
  };
  const auto listener = listen(servers, {.queue_sizes = {.sends = 1, .receives = depth}, .set_up = set_up});
  EndpointGroup clients;
  std::vector<Ends<Endpoint, Probe>> connections;
  while (connections.size() < 6) {
    const auto& ends = connections.emplace_back(
        Ends<Endpoint, Probe>{dial(clients, listener->local_address()), listener->accept(patience)});
    ASSERT_OK(ends.client->post_send(std::vector(depth, send({}).signaled())));
    for (std::uint32_t sent = 0; sent < depth; ++sent) {
      ASSERT_TRUE(ends.client->wait_for_completion(patience));
    }
    ends.client->disconnect();
  }
  EXPECT_NE(connections.front().server->completion_queue(), connections.back().server->completion_queue());
  gate.open();
  for (const auto& ends : connections) {
    EXPECT_EQ(ends.server->journal.await(depth + 3), life_with(depth, 0));
  }
}

TEST_P(Active, TheRoomOfAnEndedEndpointIsUsedAgainAndTheEndpointIsReleased) {
  ActiveEndpointGroup<Probe> servers({.queue_capacity = 1});
  const auto listener = listen(servers);
  EndpointGroup clients;
  CompletionQueue first;
  for (int round = 0; round < 5; ++round) {
    const auto client = dial(clients, listener->local_address());
    const std::weak_ptr<Probe> server = listener->accept(patience);
    ASSERT_FALSE(server.expired());
    first = first ? first : server.lock()->completion_queue();
    EXPECT_EQ(server.lock()->completion_queue(), first);
    client->close();
    ASSERT_TRUE(eventually([&] { return server.expired(); }));
  }
}

TEST_P(Active, ASubclassThatEnlargesQueuePairsGetsRoomForThem) {
  struct DeepGroup final : ActiveEndpointGroup<Probe> {
    DeepGroup() : ActiveEndpointGroup({.queue_capacity = 1000}) {}
    ~DeepGroup() override { close_for_destruction(); }
    QueuePair create_queue_pair(Endpoint& endpoint, const ConnectionId& id, const ProtectionDomain& domain,
                                QueuePairOptions options) override {
      options.sizes.receives = 3000;
      return ActiveEndpointGroup::create_queue_pair(endpoint, id, domain, options);
    }
  } group;
  const auto [client, server] = connect_ends(group);
  ASSERT_OK(client->post_receive(std::vector(3000, receive())));
  group.close();
  EXPECT_EQ(client->journal.lines(), life_with(0, 3000));
}

TEST_P(Active, SpreadsEndpointsOverPinnedThreads) {
  const auto cpu = static_cast<unsigned>(::sched_getcpu());
  std::mutex mutex;
  std::map<std::thread::id, std::set<const Probe*>> served;
  const auto note_thread = [&](Probe& probe, const WorkCompletion&) {
    cpu_set_t allowed{};
    ::sched_getaffinity(0, sizeof allowed, &allowed);
    EXPECT_TRUE(CPU_COUNT(&allowed) == 1 && CPU_ISSET(cpu, &allowed));
    const std::scoped_lock lock(mutex);
    served[std::this_thread::get_id()].insert(&probe);
  };
  ActiveEndpointGroup group(probes(note_thread), {.threads = 3, .cpus = {cpu}});
  const SetUpHandler set_up = receive_words(group.allocate(8), 1);
  const std::array connections{connect_ends(group, {.set_up = set_up}, {.set_up = set_up}),
                               connect_ends(group, {.set_up = set_up}, {.set_up = set_up}),
                               connect_ends(group, {.set_up = set_up}, {.set_up = set_up})};
  group.close();
  ASSERT_EQ(served.size(), 3U);
  for (const auto& [thread, endpoints] : served) {
    EXPECT_EQ(endpoints.size(), 2U);
  }
}

TEST_P(Active, AConnectionThatNeverPausesStarvesNoOtherOfMessagesOrOfItsEnd) {
  std::atomic<bool> flooding = true;
  const auto keep_busy = [&](Probe& probe, const WorkCompletion& completion) {
    if (completion.is_success() && completion.opcode() == Opcode::write && flooding) {
      EXPECT_OK(
          probe.post_send(write({}, RemoteBuffer::decode(probe.peer_private_data().bytes())).signaled()));
    }
  };
  ActiveEndpointGroup servers(probes(keep_busy), {.queue_capacity = 2000});
  const Buffer inbox = servers.allocate(8 * 20);
  const auto listener = listen(servers, {.set_up = receive_words(inbox, 20)});
  EndpointGroup clients;
  const Buffer sink = clients.allocate(8, {.access = Access::all});
  const auto offer = [&](Endpoint& endpoint) { endpoint.set_private_data(endpoint.remote(sink).encode()); };
  const auto flooded = dial(clients, listener->local_address(), {.set_up = offer});
  const auto busy = listener->accept(patience);
  const auto client = dial(clients, listener->local_address());
  const auto quiet = listener->accept(patience);
  ASSERT_EQ(busy->completion_queue(), quiet->completion_queue());

  ASSERT_OK(busy->post_send(std::vector(200, write({}, flooded->remote(sink)).signaled())));
  send_words(*client, 10);
  client->disconnect();
  EXPECT_EQ(quiet->journal.await(23), life_with(10, 10));
  EXPECT_GT(busy->counters().sends_outstanding, 0U);
  flooding = false;
  ASSERT_TRUE(eventually([&] { return busy->counters().sends_outstanding == 0; }));
}

}  // namespace
}  // namespace verbena::test
