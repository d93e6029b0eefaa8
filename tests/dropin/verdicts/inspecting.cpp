// What `verbena ps` and a capture say of stations that are stuck or refused.

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "cli/command.hpp"
#include "station.hpp"

namespace verbena::test::ibv {
namespace {

class Inspecting : public ::testing::Test, protected Stations {
 protected:
  Inspecting() : Stations(Setting::one_host) {}

  void SetUp() override {
    if (!is_drop_in()) {
      GTEST_SKIP() << "only the software device can be inspected";
    }
  }

  static std::string pid_of(const Station& station) { return std::to_string(station.process.pid()); }
  static std::string ps(const Words& arguments) {
    const Outcome outcome = run_command(verbena_with(Words{"ps"} + arguments));
    EXPECT_TRUE(succeeded(outcome));
    return outcome.output;
  }
  /// Whether the jq expression comes to hold for the station's process.
  static ::testing::AssertionResult shows(const Station& station, const std::string& condition) {
    ::testing::AssertionResult result = ::testing::AssertionFailure();
    static_cast<void>(eventually([&] {
      result = json_holds(ps({"--json", pid_of(station)}), ".[0].processes[0] | " + condition);
      return static_cast<bool>(result);
    }));
    return result;
  }
  static ::testing::AssertionResult is_stuck(const Station& station, const std::string& cause) {
    return shows(station, ".queue_pairs[0].stuck == \"" + cause + '"');
  }
};

TEST_F(Inspecting, PsShowsAQueuePairWithItsPeerAndItsObjects) {
  connect("rc");
  b("receive");
  b("receive");
  EXPECT_EQ(a.run("send size=8"), "send");
  b("receives count=1");
  EXPECT_TRUE(shows(a, R"(.queue_pairs[0] | .type == "RC" and .state == "RTS" and .transport == "shm" and
      .requests == 0 and .bytes_sent == 8 and .stuck == null and .peer_pid == )" +
                           pid_of(b)));
  EXPECT_TRUE(shows(b, R"((.queue_pairs[0] | .receives == 1 and .bytes_received == 8) and
      (.devices[0] | all(.completion_queues[]; .depth > 0 and .waiting == 0) and
       any(.regions[]; .rights == ["local write"]) and all(.regions[]; keys == ["address", "length", "rights"])))"));
  EXPECT_TRUE(says(ps({}), " in " + pid_of(b)));
}

TEST_F(Inspecting, PsFollowsARequestFromOneObstacleToTheNext) {
  open("rc", "rc");
  start(a, "timeout=0 rnr_retry=7");
  a("post send");
  EXPECT_TRUE(is_stuck(a, "the peer is not in RTR, but in RESET"));
  start(b);
  EXPECT_TRUE(is_stuck(a, "the peer has no receive"));
  EXPECT_TRUE(shows(a, ".queue_pairs[0] | .requests == 1 and .oldest_seconds > 0.2"));
  b("receive");
  EXPECT_TRUE(is_stuck(b, "completions wait unpolled"));
}

TEST_F(Inspecting, PsDoesNotWaitForAStoppedProcess) {
  connect("rc");
  b.process.stop();
  EXPECT_TRUE(is_stuck(a, "the peer is stopped"));
  EXPECT_TRUE(shows(b, ".stopped and (.answered | not)"));
  b.process.signal(SIGCONT);
  EXPECT_EQ(a.run("write"), "write");
}

TEST_F(Inspecting, PsNamesAFailureButNotItsKey) {
  connect("rc");
  EXPECT_EQ(a.run("write key=private"), "REM_ACCESS");
  EXPECT_TRUE(shows(b, R"(.queue_pairs[0].stuck | startswith("it has failed") and (contains("0x") | not))"));
}

TEST_F(Inspecting, PsWatchesUntilTheProcessHasGone) {
  connect("rc");
  ChildProcess watch = ChildProcess::command(verbena_with({"ps", "--watch", pid_of(a)}));
  for (int looks = 0; looks < 2;) {
    looks += watch.read_line().find(" B/s") != std::string::npos ? 1 : 0;
  }
  a.process.kill();
  EXPECT_TRUE(failed_with(watch.finish(), "is no process of this user"));
}

TEST_F(Inspecting, PsKeepsAListenersNameAsText) {
  const ScratchDirectory folder;
  const std::string program = folder.path("a) T\x1b\"\n\xff");
  std::filesystem::create_symlink(verbena_with({}).front(), program);
  const Listening server({program, "cat", "--listen", "127.0.0.1:0"});
  const std::string pid = std::to_string(server.process.pid());
  const std::string listing = ps({pid});
  EXPECT_TRUE(says(listing, "It listens on " + server.address.to_string()));
  EXPECT_EQ(listing.find('\x1b'), std::string::npos);
  EXPECT_TRUE(json_holds(ps({"--json", pid}),
                         R"(.[0].processes[0] | .name == "a) T\u001b\"\n\ufffd" and .answered)"));
}

TEST_F(Inspecting, PsShowsAnotherUserNothing) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "acting as another user needs root";
  }
  connect("rc");
  const Outcome outcome =
      run_command({"bash", "-c", R"(exec setpriv --reuid=daemon /proc/self/fd/3 ps "$1" 3<"$0")",
                   verbena_with({}).front(), pid_of(a)});
  EXPECT_TRUE(failed_with(outcome, "is no process of this user"));
}

TEST_F(Inspecting, AWaitAndARefusal) {
  connect("rc", "sq_psn=100 rq_psn=0 rnr_retry=7", "rq_psn=100 sq_psn=0");
  EXPECT_EQ(a.run("write size=8"), "write");
  a("post send size=8");
  EXPECT_TRUE(is_stuck(a, "the peer has no receive"));
  b("receive");
  EXPECT_EQ(a("sends count=1"), "send");
  EXPECT_EQ(a.run("read key=private"), "REM_ACCESS");
}

TEST(Captured, AWaitAndARefusalAreNaksWithTheirRequestsPsns) {
  if (under_sanitizer() || !is_drop_in()) {
    GTEST_SKIP() << "this needs the software device, in a build that jq can be run with";
  }
  const ScratchDirectory folder;
  const Outcome job = run_command(verbena_with(
      {"run", "--capture", folder.path("job.pcapng"), "--trace", folder.path("job.json"), "--",
       std::filesystem::read_symlink("/proc/self/exe"), "--gtest_filter=Inspecting.AWaitAndARefusal"}));
  ASSERT_EQ(job.status, 0) << job.output << job.errors;
  EXPECT_EQ(
      run_command({"tshark", "-r", folder.path("job.pcapng"), "-T", "fields", "-E", "separator=,", "-e",
                   "infiniband.bth.opcode", "-e", "infiniband.bth.psn", "-e", "infiniband.aeth.syndrome"})
          .output,
      "10,100,\n17,100,31\n4,101,\n17,101,54\n17,101,31\n12,102,\n17,102,98\n");
  EXPECT_TRUE(json_holds(folder.read("job.json"), R"(.[0] | any(.name == "a message waits for a receive") and
      any(.args.status == "remote_access_error") and any(.name == "ERR" and .args.cause))"));
}

}  // namespace
}  // namespace verbena::test::ibv
