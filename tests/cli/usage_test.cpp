#include <sys/syscall.h>

#include "cli/command.hpp"
#include "support/resources.hpp"
#include "verbena/base/version.hpp"

namespace verbena::test {
namespace {

TEST(Usage, EverySubcommandHasHelpWithAnExampleAndTransport) {
  for (const std::string name : {"info", "copy", "cat", "ping", "bench"}) {
    const Outcome help = run_command(verbena_with({name, "--help"}));
    EXPECT_TRUE(succeeded(help));
    for (const std::string& part : Words{"Example", "  verbena " + name + " ", "--transport", "--no-crc"}) {
      EXPECT_NE(help.output.find(part), std::string::npos) << part << " is not in " << help.output;
    }
  }
}

TEST(Usage, TheVersionIsTheLibrarys) {
  EXPECT_EQ(run_command(verbena_with({"--version"})).output, "verbena " + std::string(version()) + "\n");
}

TEST(Usage, WhatPeopleTypeActsAsTheCleanForm) {
  const std::vector<std::pair<Words, Words>> forms{
      {{"help"}, {"--help"}},
      {{"help", "copy"}, {"copy", "--help"}},
      {{"version"}, {"--version"}},
      {{"--transport", "tcp", "info"}, {"info", "--transport", "tcp"}},
      {{"bench", "Send_Lat", "--wait", "SLEEP", "--chain", "2"}, {"bench", "send-lat", "--chain", "2"}},
  };
  for (const auto& [typed, clean] : forms) {
    const Outcome got = run_command(verbena_with(typed));
    const Outcome wanted = run_command(verbena_with(clean));
    EXPECT_EQ(got.status, wanted.status) << typed.front();
    EXPECT_EQ(got.output + got.errors, wanted.output + wanted.errors);
  }
}

TEST(Usage, AMistakeGetsOneLineThatNamesIt) {
  const std::vector<std::pair<Words, std::string>> mistakes{
      {{}, "name a subcommand"},
      {{"pong"}, "pong"},
      {{"info", "--jsno"}, "--jsno"},
      {{"info", "--transport", "pigeon"}, "pigeon"},
      {{"ping", "-c", "-C", "two\nlines"}, "two\\x0alines"},
      {{"copy", "file"}, "--listen"},
      {{"copy", "--to", ":1", "--listen", ":1", "file"}, "--listen"},
      {{"copy", "--to", "localhost", "file"}, "port"},
      {{"copy", "--to", ":1"}, "FILE"},
      {{"copy", "--to", ":1", "one", "two"}, "two"},
      {{"ping"}, "-s"},
      {{"ping", "-c", "-p", "65536"}, "65536"},
      {{"ping", "-c", "-S", "64k"}, "65535"},
      {{"ping", "-c", "-a", "127.0.0.1:1", "-p", "2"}, "-a gives port 1"},
      {{"bench"}, "TEST"},
      {{"bench", "send"}, "send-lat"},
      {{"bench", "send-bw", "--size", "4x"}, "--size: '4x'"},
      {{"bench", "send-bw", "--size"}, "--size"},
      {{"bench", "send-bw", "--chain", "0"}, "--chain"},
      {{"bench", "send-bw", "--seconds", "0"}, "--seconds"},
      {{"bench", "send-bw", "--memory", "huge"}, "allocated, ordinary"},
      {{"bench", "send-bw", "--cpus", "0"}, "two CPUs"},
      {{"bench", "send-bw", "--cpus", "0,1023"}, "CPU 1023"},
      {{"bench", "send-bw", "--cpus", "1023,0"}, "CPU 1023"},
      {{"bench", "send-bw", "--listen", ":1", "--connect", ":1"}, "not both"},
      {{"bench", "send-lat", "--chain", "2"}, "does not take --chain"},
      {{"bench", "atomic-lat", "--size", "16"}, "other than 8"},
  };
  for (const auto& [arguments, cause] : mistakes) {
    const Outcome outcome = run_command(verbena_with(arguments));
    EXPECT_TRUE(failed_with(outcome, cause, 2)) << ::testing::PrintToString(arguments);
    EXPECT_EQ(outcome.output, "");
  }
}

TEST(Usage, OutputThatCannotBeWrittenIsAFailure) {
  const Words redirected{"sh", "-c", R"(exec "$@" >/dev/full)", "sh"};
  EXPECT_TRUE(failed_with(run_command(redirected + verbena_with({"info"})), "No space left"));
}

TEST(Info, NamesEveryTransportAndTheSoftwareDevice) {
  const Outcome info = run_command(verbena_with({"info", "--transport", "auto"}));
  EXPECT_TRUE(succeeded(info));
  for (const char* part :
       {"  hardware  ", "  shm       usable", "  tcp  ", "Device software", "max_requests"}) {
    EXPECT_NE(info.output.find(part), std::string::npos) << part << " is not in " << info.output;
  }
}

TEST(Info, JsonAgreesWithTheLibrary) {
  const Outcome info = run_command(verbena_with({"info", "--json", "--transport", "auto"}));
  EXPECT_TRUE(succeeded(info));
  EXPECT_TRUE(json_holds(info.output, R"(.[0].transports | map(.name) == ["hardware", "shm", "tcp"])"));
  EXPECT_TRUE(json_holds(info.output, ".[0].transports | all(.usable == (.reason == null))"));
  EXPECT_TRUE(json_holds(info.output, std::string(".[0].transports[0].usable == ") +
                                          (why_unavailable(Transport::hardware) ? "false" : "true")));
  EXPECT_TRUE(json_holds(info.output, ".[0].devices[-1].limits.max_requests == " +
                                          std::to_string(Device::software().limits().max_requests)));
}

TEST(Info, SaysWhereTheKernelRefusesCopiesBetweenProcesses) {
  auto sandboxed = ChildProcess::fork([] {
    fail_system_call(SYS_process_vm_readv, EPERM);
    const Outcome info = run_command(verbena_with({"info"}));
    EXPECT_NE(info.output.find("wait for their target: the kernel refuses process_vm_readv"),
              std::string::npos)
        << info.output;
    EXPECT_TRUE(json_holds(run_command(verbena_with({"info", "--json"})).output,
                           ".[0].cross_memory.usable == false"));
  });
  EXPECT_EQ(sandboxed.wait(), 0);
}

TEST(Info, SucceedsWhetherOrNotTheChosenTransportWorks) {
  const Outcome info =
      run_command(verbena_with({"info", "--json"}), {.environment = {"VERBENA_TRANSPORT=hardware"}});
  EXPECT_TRUE(succeeded(info));
  EXPECT_TRUE(json_holds(info.output, R"(.[0].transports[1].reason | test("VERBENA_TRANSPORT"))"));
  EXPECT_TRUE(json_holds(info.output, R"(.[0].devices | all(.kind != "software"))"));
}

}  // namespace
}  // namespace verbena::test
