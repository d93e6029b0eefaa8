#include <sched.h>

#include <csignal>

#include "bench/plan.hpp"
#include "cli/command.hpp"
#include "mailbox.hpp"

namespace verbena::test {
namespace {

// Spinning would take the machine from the tests that run beside these.
const Words briefly{"--seconds", "0.01", "--wait", "sleep"};

class Bench : public CommandTest {
 protected:
  static Words server(const std::string& test, const Words& options = {}) {
    return as_server(Words{"bench", test, "--listen", any_port()} + options);
  }
  static Words client(const Listening& listener, const std::string& test, const Words& options) {
    return as_client(Words{"bench", test, "--connect", listener.address.to_string(), "--json"} + briefly +
                     options);
  }

  // Runs both sides, and returns the client's JSON.
  static std::string measure(const std::string& test, const Words& options) {
    Listening listener(server(test));
    const Outcome outcome = run_command(client(listener, test, options));
    EXPECT_TRUE(succeeded(outcome)) << test << ::testing::PrintToString(options);
    if (outcome.status == 0) {
      EXPECT_TRUE(succeeded(listener.process.finish())) << test << ::testing::PrintToString(options);
    }
    return outcome.output;
  }

  static void expect_verified(const std::string& test) {
    const Words sizes{"--size", "1", "--size", "65", "--size", "300000", "--verify"};
    const std::string results = measure(test, sizes) + measure(test, sizes + Words{"--memory", "ordinary"});
    EXPECT_TRUE(json_holds(results, "map(.size) == [1, 65, 300000, 1, 65, 300000] and all(.test == \"" +
                                        test + "\" and .transport == \"" +
                                        std::string(to_string(target().client)) + R"("
        and .verified and .messages_per_second > 0 and .bytes_per_second == .messages_per_second * .size
        and if .test | endswith("-lat")
            then .latency_ns | 0 < .p50 and .p50 <= .p99 and .p99 <= .p999 and .p999 <= .max and .mean <= .max
            else has("latency_ns") | not end))"));
  }
};
VERBENA_ON_EVERY_TARGET(Bench);

TEST_P(Bench, SendLatency) { expect_verified("send-lat"); }
TEST_P(Bench, SendThroughput) { expect_verified("send-bw"); }
TEST_P(Bench, WriteLatency) { expect_verified("write-lat"); }
TEST_P(Bench, WriteThroughput) { expect_verified("write-bw"); }
TEST_P(Bench, ReadLatency) { expect_verified("read-lat"); }
TEST_P(Bench, ReadThroughput) { expect_verified("read-bw"); }

TEST_P(Bench, MessageChannelsAndRemoteCalls) {
  for (const char* test : {"message-lat", "message-bw", "rpc-lat", "rpc-rate"}) {
    EXPECT_TRUE(json_holds(measure(test, {"--size", "1", "--size", "65", "--size", "300000", "--verify"}),
                           "map(.size) == [1, 65, 300000] and all(.verified and .messages_per_second > 0)"));
  }
}

TEST_P(Bench, AtomicLatencyRunsOrSaysThatThereAreNoAtomics) {
  EndpointGroup servers({.transports = target().server});
  EndpointGroup clients({.transports = target().client});
  const auto probe_listener = servers.create_server_endpoint();
  probe_listener->bind(target().address());
  const auto probe = clients.create_endpoint();
  probe->connect(probe_listener->local_address(), patience);

  if (probe->capabilities().atomics) {
    EXPECT_TRUE(
        json_holds(measure("atomic-lat", {"--verify"}), "map(.size) == [8] and .[0].latency_ns.p50 > 0"));
  } else {
    const Listening listener(server("atomic-lat"));
    EXPECT_TRUE(failed_with(run_command(client(listener, "atomic-lat", {})), "no atomics"));
  }
}

TEST_P(Bench, ChainsOfAnyLengthArriveWhole) {
  for (const char* test : {"send-bw", "write-bw", "read-bw"}) {
    const std::string results = measure(test, {"--size", "8", "--chain", "7", "--verify"}) +
                                measure(test, {"--size", "8", "--chain", "256"});
    EXPECT_TRUE(json_holds(results, "map(.chain) == [7, 256] and all(.messages % .chain == 0)"));
  }
}

TEST_P(Bench, RewrittenMessagesArrive) {
  const Words options{"--size", "64k", "--rewrite"};
  EXPECT_TRUE(json_holds(measure("send-bw", options) + measure("write-bw", options),
                         "map(.messages > 0) == [true, true]"));
}

TEST_P(Bench, IdleConnectionsRaiseTheSoftLimitOnDescriptors) {
  const Words few_descriptors{"prlimit", "--nofile=48:"};
  Listening listener(few_descriptors + server("send-lat"));
  const Outcome outcome =
      run_command(few_descriptors +
                  client(listener, "send-lat", {"--size", "8", "--idle-connections", "60", "--verify"}));
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(json_holds(outcome.output, "map(.idle_connections) == [60]"));
  EXPECT_TRUE(succeeded(listener.process.finish()));
}

TEST_P(Bench, TheListenerSaysWhyItRefusesAPlanAndWaitsForTheNext) {
  Listening listener(server("send-bw", {"--max-memory", "1M", "--idle-connections", "2"}));
  EXPECT_TRUE(failed_with(run_command(client(listener, "read-bw", {})), "runs send-bw, not read-bw"));
  EXPECT_TRUE(
      failed_with(run_command(client(listener, "send-bw", {"--size", "1M"})), "--max-memory is 1 MiB"));
  EXPECT_TRUE(failed_with(run_command(client(listener, "send-bw", {"--idle-connections", "3"})), "only 2"));
  EXPECT_TRUE(failed_with(run_command(copy_sender(listener.address, "/dev/null")), "only `verbena bench`"));
  EXPECT_TRUE(succeeded(run_command(client(listener, "send-bw", {"--size", "8"}))));
  EXPECT_TRUE(succeeded(listener.process.finish()));
}

TEST_P(Bench, VerifyCatchesWrongData) {
  Listening listener(server("send-lat"));
  EndpointGroup<cli::Mailbox> group({.transports = target().client});
  const auto liar = group.create_endpoint();
  liar->set_patience(patience);
  const cli::Plan plan{.test = "send-lat", .payload = cli::Payload::verified, .wait = WaitMode::sleep};
  liar->connect(listener.address, patience, {.parameters = {.private_data = plan.encode()}});
  liar->send(RemoteBuffer().encode());
  static_cast<void>(liar->receive());
  liar->send(std::vector<std::byte>(plan.size));
  EXPECT_TRUE(failed_with(listener.process.finish(), "verification failed at byte 0 of message 0"));
}

TEST(BenchAlone, SweepsTheSizesIntoATable) {
  const Outcome outcome =
      run_command(verbena_with(Words{"bench", "write-bw", "--transport", "shm"} + briefly));
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(outcome.output.starts_with("write-bw over shm\n")) << outcome.output;
  for (const char* part : {"MB/s\n       8 B ", "\n    64 KiB ", "\n     1 MiB "}) {
    EXPECT_NE(outcome.output.find(part), std::string::npos) << part << " is not in " << outcome.output;
  }
}

TEST(BenchAlone, RunsInEveryWayOfWaitingOnOneCpu) {
  const std::string cpu = std::to_string(sched_getcpu());
  const Words on_one_cpu{"bench", "send-lat", "--size", "8", "--seconds", "0.01", "--cpus", cpu + "," + cpu};
  for (const char* mode : {"spin", "adaptive", "sleep"}) {
    const Outcome outcome = run_command(verbena_with(on_one_cpu + Words{"--wait", mode}));
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_NE(outcome.output.find("max us\n       8 B "), std::string::npos) << outcome.output;
  }
}

TEST(BenchAlone, TooLowAHardLimitOnDescriptorsIsNamed) {
  const Words command =
      Words{"prlimit", "--nofile=100"} + verbena_with({"bench", "send-lat", "--idle-connections", "100"});
  EXPECT_TRUE(failed_with(run_command(command), "ulimit -Hn"));
}

// A long run, past its first result, and its peer process.
struct RunningBench {
  RunningBench() {
    client.read_line();
    const std::string id = std::to_string(client.pid());
    const Outcome found = run_command({"sh", "-c", R"(grep -ls "^PPid:.$0$" /proc/[0-9]*/status)", id});
    peer = std::stoi(found.output.substr(std::string_view("/proc/").size()));
  }

  static Words command() {
    Words words = verbena_with(Words{"bench", "send-lat", "--json"} + briefly);
    for (int repeat = 0; repeat < 1000; ++repeat) {
      words.emplace_back("--size=8");
    }
    return words;
  }

  ChildProcess client = ChildProcess::command(command());
  pid_t peer = 0;
};

TEST(BenchAlone, ReportsTheDeathOfItsPeer) {
  RunningBench bench;
  ASSERT_EQ(kill(bench.peer, SIGKILL), 0);
  EXPECT_TRUE(failed_with(bench.client.finish(), "killed by signal 9"));
}

TEST(BenchAlone, ItsPeerDoesNotOutliveIt) {
  RunningBench bench;
  bench.client.kill();
  // A process that has ended has no executable, even if nobody has waited for it yet.
  const std::string executable = "/proc/" + std::to_string(bench.peer) + "/exe";
  EXPECT_TRUE(eventually([&] { return access(executable.c_str(), F_OK) != 0; }, patience / 2));
}

}  // namespace
}  // namespace verbena::test
