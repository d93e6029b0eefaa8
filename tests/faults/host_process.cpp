// The library is a good guest in its process: with signals, cancellation, exec, fork and a sandbox.

#include <fcntl.h>
#include <pthread.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "faults/puppet.hpp"
#include "faults/restrictions.hpp"
#include "verbena/base/log.hpp"
#include "verbena/messages/message_channel.hpp"
#include "verbena/sockets/selector.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena::test {
namespace {

// A connection of each layer, and so every kind of thread and descriptor that the software device has.
struct EveryLayer {
  explicit EveryLayer(const Target& target)
      : verbs(connect_pair(target)),
        group({.transports = target.client}),
        socket_listener(open_server_socket(AddressFamily::ipv4, target.server)),
        writer(open_socket(AddressFamily::ipv4, target.client)) {
    listener->bind(target.address());
    sender->connect(listener->local_address(), patience);
    receiver = listener->accept(patience);
    socket_listener.bind(target.address());
    writer.connect(socket_listener.local_address(), patience);
    reader = socket_listener.accept(patience);
  }

  void send_pattern(std::size_t size, std::uint64_t seed) {
    const std::vector<std::byte> data = make_pattern(size, seed);
    const MemoryRegion source = verbs.client.domain.allocate(size);
    fill_pattern(source.bytes(), seed);
    verbs.client.run(send(source));
    EXPECT_OK(sender->send(data, patience));
    EXPECT_OK(sender->flush(patience));
    EXPECT_OK(writer.write_all(data, patience));
  }

  void expect_pattern(std::size_t size, std::uint64_t seed) {
    const std::vector<std::byte> data = make_pattern(size, seed);
    const MemoryRegion inbox = verbs.server.domain.allocate(size);
    verbs.server.post(receive(inbox));
    EXPECT_EQ(next_completion(verbs.server.receives, WaitMode::sleep), succeeded(0));
    EXPECT_TRUE(has_pattern(inbox.bytes(), seed));
    EXPECT_TRUE(same_bytes(receiver->receive(patience, WaitMode::sleep).throw_if_failed().bytes(), data));
    std::vector<std::byte> streamed(size);
    EXPECT_OK(reader.read_exactly(streamed, patience));
    EXPECT_TRUE(same_bytes(streamed, data));
  }

  void expect_to_carry(std::size_t size, std::uint64_t seed) {
    const std::jthread other_end([&] { send_pattern(size, seed); });
    expect_pattern(size, seed);
  }

  void expect_every_wait_to_time_out() {
    constexpr auto time = 20ms;
    std::array<std::byte, 1> byte{};
    WorkCompletion completion;
    const Side& side = verbs.server;
    const std::vector<std::function<void()>> waits{
        [&] { EXPECT_EQ(side.receives.wait({&completion, 1}, time).code(), Errc::timed_out); },
        [&] { EXPECT_FALSE(side.channel.get_event(time)); },
        [&] { EXPECT_FALSE(side.events.get_event(time)); },
        [&] { EXPECT_ERROR(listener->accept(time), Errc::timed_out); },
        [&] { EXPECT_EQ(receiver->receive(time).code(), Errc::timed_out); },
        [&] { EXPECT_ERROR(socket_listener.accept(time), Errc::timed_out); },
        [&] { EXPECT_EQ(reader.read(byte, time).code(), Errc::timed_out); },
        [&] { EXPECT_TRUE(selector.select(time).empty()); }};
    for (const auto& wait : waits) {
      const Deadline earliest = Clock::now() + time;
      wait();
      EXPECT_GE(Clock::now(), earliest) << "wait " << &wait - waits.data();
    }
  }

  Pair verbs;
  EndpointGroup<MessageChannel> group;
  std::shared_ptr<ServerEndpoint<MessageChannel>> listener = group.create_server_endpoint();
  std::shared_ptr<MessageChannel> sender = group.create_endpoint();
  std::shared_ptr<MessageChannel> receiver;
  ServerSocket socket_listener;
  Socket writer;
  Socket reader;
  Selector selector = open_selector();
};

class HostProcess : public SoftwareTest {};
VERBENA_ON_EVERY_TARGET(HostProcess);

std::atomic<std::size_t> signals_taken = 0;

// Without SA_RESTART, so that every call that can be interrupted is.
void start_signal_storm() {
  struct sigaction action{};
  action.sa_handler = [](int) { ++signals_taken; };
  ASSERT_EQ(::sigaction(SIGALRM, &action, nullptr), 0);
  const timeval period{.tv_sec = 0, .tv_usec = 300};
  const itimerval timer{.it_interval = period, .it_value = period};
  ASSERT_EQ(::setitimer(ITIMER_REAL, &timer, nullptr), 0);
}

VERBENA_PEER(transfer_in_a_signal_storm) {
  start_signal_storm();
  for (std::size_t round = 0; round < 2 + scaled(4) || signals_taken < 100; ++round) {
    EveryLayer layers(Target::parse(arguments.at(0)));
    for (const std::size_t size : {std::size_t{1}, 5 * kib, mib}) {
      layers.expect_to_carry(size, round);
    }
  }
}

TEST_P(HostProcess, SignalsLoseNoData) { expect_to_pass("transfer_in_a_signal_storm"); }

// A wait that began anew after each signal would never end.
VERBENA_PEER(wait_in_a_signal_storm) {
  EveryLayer layers(Target::parse(arguments.at(0)));
  layers.expect_to_carry(1, 1);
  start_signal_storm();
  layers.expect_every_wait_to_time_out();
  EXPECT_GT(signals_taken, 0U);
}

TEST_P(HostProcess, SignalsNeitherCutAWaitShortNorProlongIt) { expect_to_pass("wait_in_a_signal_storm"); }

// Runs `body` on a thread that is cancelled from the start, and so ends at its first cancellation point.
class CancelledThread {
 public:
  explicit CancelledThread(std::function<void()> body)
      : thread_([this, body = std::move(body)] {
          ::pthread_cancel(::pthread_self());
          body();
          returned_ = true;
          if (!under_sanitizer()) {  // They lose track of a stack that is unwound this way.
            ::pthread_testcancel();
            ADD_FAILURE() << "the cancellation was lost";
          }
        }) {}
  CancelledThread(const CancelledThread&) = delete;
  CancelledThread& operator=(const CancelledThread&) = delete;
  ~CancelledThread() {
    thread_.join();
    EXPECT_TRUE(returned_);
  }

 private:
  bool returned_ = false;
  std::thread thread_;
};

template <typename Body>
void run_cancelled(Body body) {
  const CancelledThread thread(std::move(body));
}

VERBENA_PEER(use_every_layer_while_cancelled) {
  const Target target = Target::parse(arguments.at(0));
  set_log(LogLevel::debug, [](LogLevel, std::string_view) { ::pthread_testcancel(); });
  std::optional<EveryLayer> layers;
  run_cancelled([&] { layers.emplace(target); });
  for (const std::size_t size : {std::size_t{1}, mib}) {
    const CancelledThread sending([&] { layers->send_pattern(size, size); });
    const CancelledThread receiving([&] { layers->expect_pattern(size, size); });
  }
  run_cancelled([&] { layers->expect_every_wait_to_time_out(); });
  layers->expect_to_carry(mib, 1);
  run_cancelled([&] {
    std::vector<std::byte> own(mib);
    static_cast<void>(layers->verbs.client.domain.register_memory(own));
    EXPECT_FALSE(Address("localhost", 1).resolve(patience).empty());
    layers.reset();
  });
}

TEST_P(HostProcess, NoCallIsACancellationPoint) { expect_to_pass("use_every_layer_while_cancelled"); }

class CancellableEndpoint : public Endpoint {
 protected:
  void on_set_up() override { ::pthread_testcancel(); }
  void on_connected() override { ::pthread_testcancel(); }
  void on_disconnected() override { ::pthread_testcancel(); }
};

VERBENA_PEER(run_hooks_while_cancelled) {
  const Target target = Target::parse(arguments.at(0));
  EndpointGroup servers({.transports = target.server});
  const auto listener = servers.create_server_endpoint();
  listener->bind(target.address());
  const CancelledThread client([&] {
    EndpointGroup<CancellableEndpoint> group({.transports = target.client, .threadless = true});
    const auto endpoint = group.create_endpoint();
    endpoint->connect(listener->local_address(), patience);
    endpoint->close();
  });
}

TEST_P(HostProcess, NoHookIsACancellationPoint) { expect_to_pass("run_hooks_while_cancelled"); }

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

// A library thread that took the signal would end the process.
VERBENA_PEER(take_signals_with_sigwait) {
  const auto handlers = signal_handlers();
  EveryLayer layers(Target::parse(arguments.at(0)));
  layers.expect_to_carry(1, 1);
  EXPECT_TRUE(signal_handlers() == handlers);

  sigset_t wanted{};
  ::sigemptyset(&wanted);
  ::sigaddset(&wanted, SIGTERM);
  sigset_t before{};
  ASSERT_EQ(::pthread_sigmask(SIG_BLOCK, &wanted, &before), 0);
  EXPECT_EQ(::sigismember(&before, SIGTERM), 0);
  ASSERT_EQ(::kill(::getpid(), SIGTERM), 0);
  const timespec no_time{};
  EXPECT_EQ(::sigtimedwait(&wanted, nullptr, &no_time), SIGTERM);
}

TEST_P(HostProcess, SignalsAndTheirHandlersAreLeftToTheApplication) {
  expect_to_pass("take_signals_with_sigwait");
}

std::set<int> open_descriptors() {
  std::set<int> open;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) >= 0) {
      open.insert(descriptor);
    }
  }
  return open;
}

VERBENA_PEER(open_every_kind_of_descriptor) {
  const std::set<int> before = open_descriptors();
  EveryLayer layers(Target::parse(arguments.at(0)));
  layers.expect_to_carry(mib, 1);
  const std::set<int> after = open_descriptors();
  EXPECT_GT(after.size(), before.size() + 10);
  for (const int descriptor : after) {
    EXPECT_TRUE(before.contains(descriptor) || ::fcntl(descriptor, F_GETFD) != 0) << descriptor;
  }
  // A forked child has none of them either. The harness gives it five of its own.
  EXPECT_EQ(ChildProcess::fork([&] { EXPECT_LE(open_descriptors().size(), before.size() + 5); }).wait(), 0);
}

TEST_P(HostProcess, NoDescriptorSurvivesExecOrFork) { expect_to_pass("open_every_kind_of_descriptor"); }

// As a daemon whose logger has not heard that the standard descriptors are closed.
VERBENA_PEER(work_without_standard_descriptors) {
  const Target target = Target::parse(arguments.at(0));
  std::array<int, 3> saved{};
  for (int number = 0; int& copy : saved) {
    copy = ::fcntl(number, F_DUPFD_CLOEXEC, 3);
    ::close(number++);
  }
  EveryLayer layers(target);
  layers.expect_to_carry(mib, 1);
  const int lowest = *open_descriptors().begin();
  const std::string lines(200 * kib, '\n');
  const ssize_t written =
      std::max(::write(1, lines.data(), lines.size()), ::write(2, lines.data(), lines.size()));
  layers.expect_to_carry(mib, 2);
  for (int number = 0; lowest > 2 && number < 3; ++number) {
    ::dup2(saved.at(static_cast<std::size_t>(number)), number);
  }
  EXPECT_GT(lowest, 2);
  EXPECT_EQ(written, -1);
}

TEST_P(HostProcess, NoDescriptorTakesAStandardNumber) { expect_to_pass("work_without_standard_descriptors"); }

// The fork finds the parent's threads anywhere, with any lock held.
TEST_P(HostProcess, AChildOpensItsOwnConnectionsWhileTheParentsAreBusy) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer cannot follow a forked child into new threads";
  }
  EveryLayer inherited(target());
  const std::jthread busy([&](const std::stop_token& stop) {
    for (std::uint64_t seed = 0; !stop.stop_requested() && !HasFailure(); ++seed) {
      inherited.expect_to_carry(20 * kib, seed);
      static_cast<void>(connect_pair(target()));
    }
  });
  for (std::size_t round = 0; round < 2 + scaled(10) && !HasFailure(); ++round) {
    EXPECT_EQ(ChildProcess::fork([&] { EveryLayer(target()).expect_to_carry(20 * kib, round); }).wait(), 0);
  }
}

TEST_P(HostProcess, AChildCanConnectToItsParent) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer cannot follow a forked child into new threads";
  }
  const Listener listener(target());
  ChildProcess child = ChildProcess::fork([port = listener.port()] {
    Side own = Side::dial(target(), port);
    own.run(send(own.pattern(100 * kib, 1)));
    hear_parent();
  });
  Side parent = listener.accept();
  const MemoryRegion inbox = parent.memory(100 * kib);
  parent.post(receive(inbox));
  EXPECT_EQ(parent.next_receive(), succeeded(0));
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(HostProcess, ALivingChildKeepsNeitherItsDeadParentsConnectionsNorItsPort) {
  Puppet host;
  const std::uint16_t port = host.listen(target().server);
  Visit visit(target().client, port);
  host.order("fork");
  EXPECT_TRUE(visit.works());
  host.process.kill();
  EXPECT_EQ(visit.side.await_end().error.value().code(), Errc::connection_reset);
  // The child closes its copies one by one, once it gets to run.
  EXPECT_TRUE(eventually([&] {
    return !throws_error([&] { static_cast<void>(Listener(target(), {}, port)); }, Errc::address_in_use);
  }));
}

std::vector<std::string> sandbox_orders() {
  std::vector<std::string> orders{"refuse membarrier", "refuse process_vm_readv", "refuse process_vm_writev"};
  if (::geteuid() == 0) {
    orders.push_back("become " + std::to_string(some_user));
  }
  return orders;
}

TEST_P(HostProcess, TwoUnprivilegedProcessesWorkInASandbox) {
  std::array<Puppet, 2> ends;
  for (const std::string& order : sandbox_orders()) {
    std::ranges::for_each(ends, [&](Puppet& end) { end.order(order); });
  }
  const std::string transport(to_string(target().client));
  const std::string visit = "visit " + transport + ' ' + std::to_string(ends[0].listen(target().server));
  EXPECT_TRUE(ends[1].order(visit).starts_with(transport));
  EXPECT_EQ(ends[1].process.wait() + ends[0].process.wait(), 0);
}

TEST(NoSharedMemory, AProcessThatMayNotMakeAnyUsesTcp) {
  Puppet host;
  Puppet confined;
  confined.order("refuse memfd_create");
  const std::string port = std::to_string(host.listen(TransportSet::parse("shm,tcp")));
  EXPECT_EQ(confined.order("visit shm,tcp " + port), "tcp: shared memory is unavailable");
  EXPECT_TRUE(confined.order("visit shm " + port).ends_with("allow that system call, or use tcp"));
  EXPECT_EQ(confined.process.wait(), 0);
}

// The filter comes before the first connection, or after one has come to rely on membarrier.
VERBENA_PEER(use_every_layer_in_a_sandbox) {
  if (::geteuid() == 0) {
    become(some_user);
  }
  const Target target = Target::parse(arguments.at(0));
  std::optional<EveryLayer> layers;
  const auto use = [&] {
    for (std::uint64_t seed = 0; seed < 40 + scaled(160); ++seed) {
      hand_over(layers->verbs.client, layers->verbs.server);
    }
    for (const std::size_t size : {std::size_t{1}, 5 * kib, mib, mib}) {
      layers->expect_to_carry(size, size);
    }
  };
  if (arguments.at(1) == "late") {
    layers.emplace(target);
    use();
  }
  for (const char* call : {"membarrier", "process_vm_readv", "process_vm_writev"}) {
    refuse_system_call(call);
  }
  if (!layers) {
    layers.emplace(target);
  }
  use();
}

TEST_P(HostProcess, EveryLayerWorksInASandboxWheneverThatIsEntered) {
  for (const char* when : {"early", "late"}) {
    EXPECT_EQ(ChildProcess::peer("use_every_layer_in_a_sandbox", {target().to_string(), when}).wait(), 0);
  }
}

}  // namespace
}  // namespace verbena::test
