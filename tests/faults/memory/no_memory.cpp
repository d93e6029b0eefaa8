// Whichever allocation fails, on whichever thread, nothing crashes or hangs, and the next try works.
//
// A run tries a random sample of them, unless VERBENA_FAIL_EVERY_ALLOCATION is set.
// GoogleTest allocates, so what runs on a failing heap reports through its result.

#include <thread>

#include "faults/memory/failing_heap.hpp"
#include "support/verbs/verbs_test.hpp"
#include "verbena/messages/message_channel.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena::test {
namespace {

enum class Ending : std::uint8_t { worked, failed, hung };

/// Both ends of a connection, from listening to a refused write and the disconnect, in one event loop.
/// Nothing has a timeout that could stand in for a lost event.
class VerbsLife {
 public:
  explicit VerbsLife(const Target& target) : options_{.transports = target.client, .handshake_timeout = 1h} {
    listener_.bind(target.address());
    listener_.listen();
    client_.resolve_address({"localhost", listener_.local_address().value().port()}, forever);
  }

  Ending run() {
    while (!client_is_done_ || established_ > disconnected_) {
      std::optional<ConnectionEvent> event;
      try {
        event = events_.get_event(patience);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): an event is lost, as in a hang.
      }
      if (!event || !handle(*event)) {
        return Ending::hung;
      }
    }
    return carried_data_ ? Ending::worked : Ending::failed;
  }

 private:
  bool handle(const ConnectionEvent& event) {
    if (event.type == EventType::address_resolved) {
      client_.resolve_route();
    } else if (event.type == EventType::route_resolved) {
      client_.create_queue_pair(domain_, {.send_completions = completions_});
      client_.connect(forever, {.private_data = greeting});
    } else if (event.type == EventType::connect_request) {
      try_to_accept(event.id);
    } else if (event.type == EventType::established) {
      return ++established_ < 2 || talk();
    } else if (event.type != EventType::queue_pair_error) {
      disconnected_ += event.type == EventType::disconnected ? 1 : 0;
      client_is_done_ |= event.id == client_;
    }
    return true;
  }

  void try_to_accept(const ConnectionId& request) {
    try {
      request.create_queue_pair(domain_, {.send_completions = completions_});
      request.accept({.private_data = greeting});
      server_ = request;
    } catch (const std::exception&) {
      request.close();
    }
  }

  /// Returns false if a request is never reported.
  bool talk() {
    const QueuePair queue = client_.queue_pair();
    store_word(memory_, 7);
    RemoteBuffer denied = memory_.remote();
    denied.key = ~denied.key;
    for (const SendRequest& request : {read(memory_.slice(8, 8), memory_.remote()), read(memory_, denied)}) {
      WorkCompletion completion;
      if (!queue.post_send(request.signaled()) || !completions_.wait({&completion, 1}, patience)) {
        return false;
      }
      carried_data_ |= completion.is_success() && load_word(memory_, 8) == 7;
    }
    client_.disconnect();
    return true;
  }

  static constexpr std::string_view greeting = "hello";

  ConnectionOptions options_;
  ProtectionDomain domain_{Device::software()};
  MemoryRegion memory_ = domain_.allocate(16, {.access = Access::all});
  CompletionQueue completions_{Device::software(), {}};
  EventChannel events_ = EventChannel::create();
  ConnectionId listener_{events_, options_};
  ConnectionId client_{events_, options_};
  ConnectionId server_;
  int established_ = 0;
  int disconnected_ = 0;
  bool client_is_done_ = false;
  bool carried_data_ = false;
};

Ending live_as_verbs(const Target& target) { return VerbsLife(target).run(); }

/// A connection may be lost between the client's connect() and the server's accept(). The client then hears.
template <typename TryAccept, typename HasEnded>
auto accept_unless_lost(TryAccept try_accept, HasEnded has_ended) {
  for (const Deadline end = Clock::now() + patience; Clock::now() < end; std::this_thread::sleep_for(50us)) {
    if (auto accepted = try_accept(); accepted || has_ended()) {
      return accepted;
    }
  }
  throw Error(Errc::timed_out, "accept");
}

Ending live_as_messages(const Target& target) {
  static const std::array<std::byte, 5000> large{};
  EndpointGroup<MessageChannel> group({.transports = target.client});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience);
  const auto server =
      accept_unless_lost([&] { return listener->try_accept(); }, [&] { return !client->is_connected(); });
  if (!server) {
    return Ending::failed;
  }
  client->send(large, patience).throw_if_failed();
  const std::size_t size = server->receive(patience).throw_if_failed().size();
  client->close();
  if (!server->wait_for_disconnect(patience)) {
    return Ending::hung;
  }
  return size == large.size() ? Ending::worked : Ending::failed;
}

Ending live_as_sockets(const Target& target) {
  ServerSocketChannel listener = open_server_socket_channel(AddressFamily::ipv4, target.server);
  listener.bind(target.address());
  listener.set_blocking(false);
  Socket client = open_socket(AddressFamily::ipv4, target.client);
  client.connect(listener.local_address(), patience);
  std::array<std::byte, 5> bytes{};
  std::optional<SocketChannel> server = accept_unless_lost(
      [&] { return listener.accept(); }, [&] { return client.read(bytes, 0s).code() != Errc::timed_out; });
  if (!server) {
    return Ending::failed;
  }
  client.write_all("hello", patience).throw_if_failed();
  client.shutdown(Shutdown::write);
  server->read_exactly(bytes, patience).throw_if_failed();
  const Errc end = server->read(bytes, patience).code();
  return end == Errc::disconnected ? Ending::worked : Ending::failed;
}

class NoMemory : public VerbsTest {
 protected:
  using Life = Ending (*)(const Target& target);

  void SetUp() override {
    VerbsTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
    if (under_thread_sanitizer()) {
      GTEST_SKIP() << "ThreadSanitizer's operator new cannot be replaced";
    }
  }

  /// Returns whether an allocation failed.
  static bool expect_to_end(Life life, std::int64_t successes, FailingHeap::For how_long) {
    const Target& where = target();
    const Deadline deadline = Clock::now() + patience;
    Ending ending = Ending::failed;
    try {
      const FailingHeap heap(successes, how_long);
      ending = life(where);
    } catch (const std::bad_alloc&) {
      EXPECT_TRUE(FailingHeap::has_struck());
    } catch (const Error& error) {
      EXPECT_TRUE(FailingHeap::has_struck()) << error.what();
    }
    EXPECT_TRUE(ending != Ending::hung && Clock::now() < deadline) << "it hung";
    EXPECT_TRUE(ending == Ending::worked || FailingHeap::has_struck());
    return FailingHeap::has_struck();
  }

  /// Each round is a new process, so that the library's first steps fail too.
  static void fail_each_allocation_of(Life life) {
    const std::int64_t sample = under_sanitizer() ? 29 : 7;
    const std::int64_t stride = environment_variable("VERBENA_FAIL_EVERY_ALLOCATION") ? 1 : sample;
    auto successes = static_cast<std::int64_t>(random_seed() % static_cast<std::uint64_t>(stride));
    for (bool struck = true; struck && !HasFailure(); successes += stride) {
      SCOPED_TRACE("after " + std::to_string(successes) + " allocations");
      ChildProcess child = ChildProcess::fork([&] {
        const bool failed = expect_to_end(life, successes, FailingHeap::For::one_allocation);
        expect_to_end(life, successes, FailingHeap::For::good);
        EXPECT_TRUE(life(target()) == Ending::worked);
        tell_parent(HasFailure() ? "wrong" : (failed ? "struck" : "done"));
      });
      const std::string verdict = child.read_line(4 * patience);
      EXPECT_NE(verdict, "wrong");
      struck = verdict == "struck";
    }
    EXPECT_GT(successes, 50);
  }
};
VERBENA_ON_EVERY_TARGET(NoMemory);

TEST_P(NoMemory, AnyAllocationOfVerbsMayFail) { fail_each_allocation_of(live_as_verbs); }

TEST_P(NoMemory, AnyAllocationOfEndpointsAndMessagesMayFail) { fail_each_allocation_of(live_as_messages); }

TEST_P(NoMemory, AnyAllocationOfSocketsMayFail) { fail_each_allocation_of(live_as_sockets); }

TEST_P(NoMemory, AConnectionCarriesOnAndReportsItsEndWithNoneAtAll) {
  with_every_placement([&] {
    const MemoryRegion source = client.pattern(100 * kib, 1);
    const MemoryRegion place = server.memory(100 * kib);
    const MemoryRegion fetched = client.memory(100 * kib);
    bool worked = true;
    std::optional<ConnectionEvent> end;
    {
      const FailingHeap heap(0, FailingHeap::For::good);
      WorkCompletion completion;
      const auto succeeds = [&](const CompletionQueue& queue) {
        return queue.wait({&completion, 1}, patience, WaitMode::sleep) && completion.is_success();
      };
      // Long enough for the background thread to try to make its offers.
      for (const Deadline until = Clock::now() + 10ms; worked && Clock::now() < until;) {
        worked = server.queue.post_receive(receive(place)) &&
                 client.queue.post_send({send(source), write(source, place.remote()),
                                         read(fetched, place.remote()).signaled()}) &&
                 succeeds(server.receives) && succeeds(client.sends);
      }
      client.id.close();
      end = server.events.get_event(patience);
    }
    EXPECT_TRUE(worked);
    EXPECT_TRUE(has_pattern(fetched.bytes(), 1));
    EXPECT_EQ(end.value().type, EventType::disconnected);
  });
}

}  // namespace
}  // namespace verbena::test
