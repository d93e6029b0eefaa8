// Whom `verbena inject` reaches, and what it refuses.

#include <csignal>
#include <cstdio>

#include "../verdicts/station.hpp"
#include "injecting.hpp"

namespace verbena::test::ibv {
namespace {

class Orders : public ::testing::Test, protected Stations {
 protected:
  Orders() : Stations(Setting::one_host) { connect("rc"); }
};

TEST_F(Orders, AFaultIsForOneProcessGetsALineAndEndsWithClear) {
  EXPECT_TRUE(succeeded(try_to_inject(a.process.pid(), "error")));
  EXPECT_EQ(b.run("write"), "write");
  EXPECT_EQ(a.run("write id=7"), "RETRY_EXC#7");
  EXPECT_TRUE(a.warns("'error' is injected into write 7 of queue pair"));
  EXPECT_TRUE(succeeded(try_to_inject(a.process.pid(), "clear")));
  connect("rc");
  EXPECT_EQ(a.run("write"), "write");
}

TEST_F(Orders, ClearLetsADelayedRequestGo) {
  inject("delay,time=3600s", a.process.pid());
  a("post write");
  EXPECT_EQ(a("sends"), "none");
  inject("clear", a.process.pid());
  EXPECT_EQ(a("sends count=1"), "write");
}

TEST_F(Orders, ACallFailsOnEveryOtherOccasion) {
  inject("fail,call=ibv_reg_mr,every=2,errno=EFAULT", a.process.pid());
  for (const char* outcome : {"ok", "EFAULT", "ok", "EFAULT"}) {
    EXPECT_EQ(a("call reg_mr"), outcome);
  }
}

TEST_F(Orders, AFaultWithChanceInItPrintsItsSeed) {
  const Outcome outcome =
      run_command(verbena_with({"inject", "--seed", "5", std::to_string(a.process.pid()), "drop,chance=1%"}));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(says(outcome.errors, "--seed 5 repeats"));
}

TEST_F(Orders, AMistakeIsNamedAndChangesNothing) {
  const pid_t process = a.process.pid();
  EXPECT_TRUE(failed_with(try_to_inject(process, "port-dwn"), "partition, port-down, fatal", 2));
  EXPECT_TRUE(failed_with(try_to_inject(process, "fatal,for=1s"), "there are: nth", 2));
  EXPECT_TRUE(failed_with(try_to_inject(process, "error,peer=somewhere"), "must be an IP address", 2));
  EXPECT_TRUE(failed_with(try_to_inject(process, "fatal,device=mlx5_9"), "there are: verbena0"));
  EXPECT_TRUE(failed_with(try_to_inject(process, "fatal,program=other"), "its program is"));
  EXPECT_EQ(a.run("write"), "write");
}

TEST_F(Orders, AProcessThatCannotTakeOneIsNamed) {
  ChildProcess bystander = ChildProcess::command({"cat"});
  EXPECT_TRUE(failed_with(try_to_inject(bystander.pid(), "error"), "is no process of this user"));
  a.process.stop();
  EXPECT_TRUE(failed_with(try_to_inject(a.process.pid(), "error"), "is stopped"));
  a.process.signal(SIGCONT);
  EXPECT_EQ(a.run("write"), "write");
}

TEST_F(Orders, AnotherUserIsRefused) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "acting as another user needs root";
  }
  const Outcome outcome =
      run_command({"bash", "-c", R"(exec setpriv --reuid=daemon /proc/self/fd/3 inject "$1" error 3<"$0")",
                   verbena_with({}).front(), std::to_string(a.process.pid())});
  EXPECT_TRUE(failed_with(outcome, "is no process of this user"));
  EXPECT_EQ(a.run("write"), "write");
}

// The fault's line is the earliest sign of it, so no exit can come sooner than this one.
TEST(OrdersThatEndTheProgram, AreStillASuccess) {
  ChildProcess program = ChildProcess::fork([] {
    cookie_io_functions_t exiting{};
    exiting.write = [](void* /*cookie*/, const char* /*line*/, std::size_t /*size*/) -> ssize_t {
      ::_exit(3);
    };
    stderr = ::fopencookie(nullptr, "w", exiting);
    ASSERT_EQ(std::setvbuf(stderr, nullptr, _IONBF, 0), 0);
    const End end;  // Its thread reads `stderr`.
    tell_parent("ready");
    hear_parent();
  });
  ASSERT_EQ(program.read_line(), "ready");
  EXPECT_TRUE(succeeded(try_to_inject(program.pid(), "port-down,for=100ms")));
  EXPECT_EQ(program.wait(), 3);
}

TEST(OrdersOfRoot, AreRefusedByAnotherUsersProcess) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "acting as another user needs root";
  }
  ChildProcess other = ChildProcess::fork([] {
    constexpr uid_t daemon = 1;
    ASSERT_EQ(::setuid(daemon), 0);
    Ends ends;
    tell_parent("ready");
    hear_parent();
    ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8), ends.b.memory(8));
    EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  });
  ASSERT_EQ(other.read_line(), "ready");
  EXPECT_TRUE(failed_with(try_to_inject(other.pid(), "error"), "is no process of this user"));
  EXPECT_EQ(other.wait(), 0);
}

}  // namespace
}  // namespace verbena::test::ibv
