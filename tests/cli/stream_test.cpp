// `verbena cat`, and the benchmarks of sockets.

#include "command.hpp"

namespace verbena::test {
namespace {

class Cat : public CommandTest {
 protected:
  /// `command`, run by a shell that first applies `redirections` to "$0" and "$1".
  static Words redirected(const std::string& redirections, const std::string& input,
                          const std::string& output, const Words& command) {
    return Words{"sh", "-c", "exec " + redirections + R"(; shift; exec "$@")", input, output} + command;
  }
  static Words listener() { return as_server({"cat", "--listen", any_port()}); }
  static Words client(const Listening& server) { return as_client({"cat", server.address.to_string()}); }
};
VERBENA_ON_EVERY_TARGET(Cat);

TEST_P(Cat, CopiesBothWaysAtOnce) {
  const std::string up = patterned_text(3'000'001);
  const std::string down = up.substr(1234);
  const std::string files = R"(<"$0" >"$1")";
  Listening server(redirected(files, inputs.write("down", down), outputs.path("up"), listener()));
  EXPECT_TRUE(succeeded(
      run_command(redirected(files, inputs.write("up", up), outputs.path("down"), client(server)))));
  EXPECT_TRUE(succeeded(server.process.finish()));
  EXPECT_TRUE(outputs.read("up") == up);
  EXPECT_TRUE(outputs.read("down") == down);
}

TEST_P(Cat, TheEndOfInputClosesOnlyOneWay) {
  Listening server(listener());
  ChildProcess sender = ChildProcess::command(client(server));
  sender.write_line("question");
  sender.close_input();
  EXPECT_EQ(server.process.read_line(), "question");
  server.process.write_line("answer");
  EXPECT_EQ(sender.read_line(), "answer");
  EXPECT_TRUE(succeeded(server.process.finish()));
  EXPECT_TRUE(succeeded(sender.finish()));
}

TEST_P(Cat, AKilledPeerIsAFailureThoughStdinIsSilent) {
  Listening server(listener());
  ChildProcess sender = ChildProcess::command(client(server));
  sender.write_line("partial");
  EXPECT_EQ(server.process.read_line(), "partial");
  sender.kill();
  EXPECT_NE(server.process.read_error_line().find("exchange data with"), std::string::npos);
  EXPECT_EQ(server.process.wait(), 1);
}

TEST_P(Cat, AnInputThatCannotBeReadFailsBothSides) {
  Listening server(listener());
  EXPECT_TRUE(failed_with(run_command(redirected(R"(<"$0")", inputs.path(), "", client(server))),
                          "cannot read stdin"));
  EXPECT_EQ(server.process.wait(), 1);
}

TEST_P(Cat, AnOutputThatIsFullFailsBothSides) {
  Listening server(redirected(R"(>"$1")", "", "/dev/full", listener()));
  const std::string input = inputs.write("input", patterned_text(3'000'000));
  EXPECT_EQ(run_command(redirected(R"(<"$0")", input, "", client(server))).status, 1);
  EXPECT_TRUE(failed_with(server.process.finish(), "cannot write to stdout"));
}

TEST_P(Cat, NamesWhatIsWrongWithItsArguments) {
  EXPECT_TRUE(failed_with(run_command(as_client({"cat"})), "--listen", 2));
  EXPECT_TRUE(
      failed_with(run_command(as_client({"cat", "--listen", any_port(), any_port()})), "too many", 2));
  EXPECT_TRUE(failed_with(run_command(as_client({"cat", "--no-crc", any_port()})), "--no-crc", 2));
}

class StreamBench : public CommandTest {};
VERBENA_ON_EVERY_TARGET(StreamBench);

TEST_P(StreamBench, BothTestsCarryVerifiedData) {
  for (const char* name : {"stream-lat", "stream-bw"}) {
    for (const char* size : {"1", "100000"}) {
      Listening server(as_server({"bench", name, "--listen", any_port()}));
      const Outcome outcome = run_command(as_client({"bench", name, "--connect", server.address.to_string(),
                                                     "--size", size, "--seconds", "20ms", "--verify"}));
      EXPECT_TRUE(succeeded(outcome));
      EXPECT_NE(outcome.output.find(to_string(target().client)), std::string::npos) << outcome.output;
      EXPECT_TRUE(succeeded(server.process.finish()));
    }
  }
}

}  // namespace
}  // namespace verbena::test
