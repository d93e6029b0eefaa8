// `verbena run` itself, and the programs that need more than a server and a client.

#include <csignal>
#include <regex>
#include <sstream>

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

using Running = StockTest;

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST_F(Running, ShowsOneDeviceWithAnActiveInfiniBandPort) {
  const std::string output = expect_to_run("run ibv_devinfo -v", *host).output;
  for (const char* part :
       {"verbena0", "PORT_ACTIVE", "InfiniBand", "fe80:0000:0000:0000:0276:7262:c000:0201"}) {
    EXPECT_TRUE(contains(output, part)) << part << '\n' << output;
  }
}

TEST_F(Running, AWrongDeviceGetsAnErrorThatListsTheRightOnes) {
  for (const auto& [device, part] : {std::pair{"opa", "there are: ib, roce, iwarp"},
                                     {"ib,max_wr=1", "max_qp_wr, max_sge"},
                                     {"roce,mtu=1500", "256, 512, 1024, 2048, 4096"},
                                     {"iwarp,max_sge_rd=2", "from 1 to 1"},
                                     {"roce,interface=eth9", "is no network interface; there are: "},
                                     {"ib,name=../x", "letters, digits"}}) {
    const Outcome outcome = start(std::string("$V run --device ") + device + " true", *host).finish();
    EXPECT_EQ(outcome.status, 2);
    EXPECT_TRUE(contains(outcome.errors, part)) << outcome.errors;
  }
}

TEST_F(Running, BecomesTheProgramWithItsArgumentsStatusAndSignals) {
  EXPECT_EQ(start("$V run sh -c 'echo \"$@\"; exit 7' - --help -- -q", *host).finish().output,
            "--help -- -q\n");
  EXPECT_EQ(start("$V run -q sh -c 'exit 7'", *host).wait(), 7);
  EXPECT_EQ(start("run sh -c 'kill -XFSZ $$'", *host).wait(), 128 + SIGXFSZ);
  EXPECT_EQ(start("run no-such-program", *host).wait(), 127);
  EXPECT_EQ(start("$V run", *host).wait(), 2);
}

TEST_F(Running, KeepsTheUsersPreloadsAndDoesNotRepeatItsOwn) {
  const std::string libraries = (folder / "lib/verbena").string();
  EXPECT_EQ(
      expect_to_run("LD_PRELOAD=libm.so.6 run $V run printenv LD_PRELOAD LD_LIBRARY_PATH", *host).output,
      "libm.so.6:" + libraries + "/libibverbs.so.1:" + libraries + "/librdmacm.so.1\n" + libraries + '\n');
}

TEST_F(Running, PrintsAnEnvironmentThatWorksAlsoFromAFolderWithASpace) {
  const std::string use = "set -a; eval \"$(\"$V\" run --print-env)\"; ibv_devices";
  EXPECT_TRUE(contains(expect_to_run(use, *host).output, "verbena0"));
  const Outcome moved =
      expect_to_run("mkdir 'a b' && cp -a bin lib 'a b' && V=~/'a b/bin/verbena' && " + use, *host);
  EXPECT_TRUE(contains(moved.output, "verbena0"));
  EXPECT_EQ(moved.errors, "");
}

TEST_F(Running, TheLibrariesStartNothingAndExportNoCppName) {
  const auto holdings = [&](const std::string& prefix) {
    return expect_to_run(prefix + "ls /proc/self/fd; " + prefix + "grep Threads /proc/self/status", *host)
        .output;
  };
  EXPECT_EQ(holdings("run "), holdings(""));
  const std::string names = expect_to_run("nm -D --defined-only lib/verbena/*.so.1", *host).output;
  EXPECT_TRUE(contains(names, " rdma_connect@@RDMACM_1.0"));
  EXPECT_FALSE(contains(names, " _Z"));
}

TEST_F(Running, EveryNameOfTheSystemsLibrariesIsThere) {
  EXPECT_EQ(
      expect_to_run(
          R"(names() { nm -D --defined-only "$@" | awk '$2 != "A" && /@@/ {sub(/@@.*PRIVATE.*/, "", $3); print $3}' | sort; }
      own() { nm -D --defined-only lib/verbena/*.so.1 | awk '{print $3}' | sort; }
      system=$(ldd /usr/bin/rping | awk '/libibverbs|librdmacm/ {print $3}')
      (($(names $system | wc -l) > 200)) && comm -23 <(names $system) <(own))",
          *host)
          .output,
      "");
}

TEST_F(Running, OpensNoPortAndNamesTheFlagForAnotherHost) {
  const ChildProcess server = start_server("run rping -s -a $A");
  EXPECT_EQ(expect_to_run("ss -Htlun", *host).output, "");
  const Outcome client = start("run rping -c -a $A -C 1", *other_host).finish();
  EXPECT_NE(client.status, 0);
  EXPECT_TRUE(contains(client.errors, "verbena run --network")) << client.errors;
  EXPECT_FALSE(contains(start("$V run --quiet rping -c -a $A -C 1", *other_host).finish().errors, "verbena"));
}

TEST_F(Running, AQueuePairOnAnotherHostGetsALineThatNamesTheFlag) {
  const ChildProcess server = start_server("run ibv_rc_pingpong");
  const Outcome client = start("run ibv_rc_pingpong $A", *other_host).finish();
  EXPECT_TRUE(contains(client.errors, "verbena run --network")) << client.errors;
  EXPECT_TRUE(contains(client.errors, "retry counter exceeded")) << client.errors;
}

TEST_F(Running, AnotherUserIsNotReachedAndTheLineSaysSo) {
  const ChildProcess server = start_server("run rping -s -a $A");
  const Outcome client = run_command({VERBENA_COMMAND, "run", "rping", "-c", "-a", server_address, "-C", "1"},
                                     {.network = &*host});
  EXPECT_NE(client.status, 0);
  EXPECT_TRUE(contains(client.errors, "another user")) << client.errors;
  EXPECT_TRUE(contains(client.errors, "--network=127.0.0.1")) << client.errors;
}

TEST_F(Running, ALoopbackAddressJoinsTwoUsersAndOpensNothingElse) {
  ChildProcess server = start_server("FLAGS=--network=127.0.0.1; run rping -s -C 1");
  const Outcome ports =
      expect_to_run("ss -Htln | awk '{sub(/:[0-9]+$/, \"\", $4); print $4}' | sort -u", *host);
  EXPECT_EQ(ports.output, "127.0.0.1\n");
  expect_success(run_command(
      {VERBENA_COMMAND, "run", "--network=127.0.0.1", "rping", "-c", "-a", "127.0.0.1", "-C", "1", "-V"},
      {.network = &*host}));
  expect_success(server.finish());
}

TEST_F(Running, AnotherReleaseGetsALineAtEitherEnd) {
  const std::string earlier = R"(/usr/bin/python3 -c 'import socket, sys
s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); name = "\0verbena/shm3/192.0.2.1:" + sys.argv[1]
s.connect(name) if sys.argv[2] == "client" else (s.bind(name), s.listen(), sys.stdin.read())' )";
  const ChildProcess old_server = start_server(earlier + "7175 server");
  EXPECT_TRUE(contains(start("run rping -c -a $A -p 7175 -C 1", *host).finish().errors, "another release"));
  ChildProcess server = start("run rping -s -a $A -p 7176", *host);
  EXPECT_TRUE(eventually([&] { return start(earlier + "7176 client", *host).wait() == 0; }));
  EXPECT_TRUE(contains(server.read_error_line(), "another release"));
}

TEST_F(Running, TheDebugLogHasTheTimeProcessArgumentsAndResultOfEachCall) {
  ChildProcess server = start_server("run rping -s -a $A -C 1");
  const std::string lines = start("VERBENA_LOG=debug run rping -c -a $A -C 1", *host).finish().errors;
  for (const std::string line :
       {R"(ibv_reg_mr\(pd=0x\w+, addr=0x\w+, length=16, access=0x1\) = 0x\w+)",
        R"(rdma_resolve_addr\(id=0x\w+, dst=192.0.2.1:\d+\) = 0)",
        "event RDMA_CM_EVENT_ROUTE_RESOLVED, status 0", R"(queue pair 0x\w+ is in RTS, .*)"}) {
    EXPECT_TRUE(
        std::regex_search(lines, std::regex(R"(debug: \d\d:\d\d:\d\d\.\d{6} \[\d+\] )" + line + "\n")))
        << line << '\n'
        << lines;
  }
}

TEST_F(Running, MckeyReachesTwoMembers) {
  const auto member = [&] {
    ChildProcess process = start(with_check() + "run stdbuf -oL mckey -b $A -m 239.1.1.1", *host);
    while (!contains(process.read_line(), "receiving data")) {
    }
    return process;
  };
  std::array members{member(), member()};
  expect_to_run(with_check() + "run mckey -b $A -m 239.1.1.1 -s", *host);
  for (ChildProcess& process : members) {
    expect_success(process.finish());
  }
}

struct SuiteRun {
  std::string name;
  std::string options;
  int least_passes;
};

std::ostream& operator<<(std::ostream& out, const SuiteRun& run) { return out << run.options; }

class RdmaCore : public StockTest, public ::testing::WithParamInterface<SuiteRun> {};
INSTANTIATE_TEST_SUITE_P(
    , RdmaCore,
    ::testing::Values(SuiteRun{"ib", "-q --device ib", 98}, SuiteRun{"roce", "-q --device roce", 100},
                      SuiteRun{"checked", StockTest::check_options + std::string(" --device roce"), 100}),
    [](const auto& instance) { return instance.param.name; });

TEST_P(RdmaCore, ItsOwnTestsPass) {
  // Soft-RoCE passes 87. A call that is not offered makes a test skip, so the passes are counted.
  const auto& [name, options, least_passes] = GetParam();
  const Outcome outcome = start(
                              "cp -r /usr/share/doc/rdma-core/tests . && gunzip tests/*.gz && "
                              "$V run " +
                                  options + " /usr/bin/python3 tests/run_tests.py -v --dev verbena0 2>&1",
                              *host)
                              .finish(10 * patience);
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  int passes = 0;
  std::istringstream lines(outcome.output);
  for (std::string line; std::getline(lines, line);) {
    passes += line.ends_with("... ok") || line == "ok" ? 1 : 0;
  }
  std::cout << passes << " of rdma-core's tests pass\n";
  EXPECT_GE(passes, least_passes) << outcome.output;
}

class Mpi : public StockTest, public ::testing::WithParamInterface<std::pair<std::string, std::string>> {};
INSTANTIATE_TEST_SUITE_P(
    , Mpi,
    ::testing::Values(
        std::pair{"ucx",
                  "-x UCX_TLS=rc_v,self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"},
        std::pair{"libfabric", "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs"}),
    [](const auto& instance) { return instance.param.first; });

TEST_P(Mpi, FourRanksExchangeCheckedDataThroughTheDevice) {
  std::filesystem::copy(MPI_EXCHANGE, folder / "exchange");
  const Outcome outcome = start("VERBENA_LOG=debug run mpirun -np 4 --oversubscribe --mca btl self " +
                                    GetParam().second + " ./exchange",
                                *host)
                              .finish(4 * patience);
  ASSERT_EQ(outcome.status, 0) << outcome.output
                               << outcome.errors.substr(outcome.errors.size() -
                                                        std::min<std::size_t>(outcome.errors.size(), 4000));
  const std::uint64_t checked = std::stoull(outcome.output);
  std::uint64_t posted = 0;
  const std::string mark = " is in RESET, and has posted ";
  for (std::size_t at = 0; (at = outcome.errors.find(mark, at)) != std::string::npos;) {
    posted += std::stoull(outcome.errors.substr(at += mark.size(), 20));
  }
  EXPECT_GT(checked, 10'000'000);
  EXPECT_GE(posted, checked);
}

TEST_P(Mpi, TheCheckRaisesNoFalseAlarm) {
  std::filesystem::copy(MPI_EXCHANGE, folder / "exchange");
  const Outcome outcome = expect_to_run(
      with_check() + "run mpirun -np 4 --oversubscribe --mca btl self " + GetParam().second + " ./exchange",
      *host);
  EXPECT_TRUE(contains(outcome.errors, "verbena: 0 errors")) << outcome.errors;
}

}  // namespace
}  // namespace verbena::test
