#include <string>

#include "support/support.hpp"

namespace verbena::test {
namespace {

class Examples : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (target().client != target().server) {
      GTEST_SKIP() << "an example has both ends in one process, with one VERBENA_TRANSPORT";
    }
  }

  static std::string transport() { return std::string(to_string(target().client)); }
  static std::string connected() { return "connected over " + transport() + "\n"; }

  static std::string output_of(const std::string& example) {
    auto process = ChildProcess::command({EXAMPLES_DIRECTORY "/" + example, target().host},
                                         {.environment = {"VERBENA_TRANSPORT=" + transport()}});
    const Outcome outcome = process.finish(in_guest() ? 4 * patience : patience);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.errors, "");
    return outcome.output;
  }

  /// What the server and then the client print, of an example that runs as `NAME serve|ROLE ADDRESS`.
  static std::string output_of_both(const std::string& example, const std::string& role) {
    const ChildOptions options{.environment = {"VERBENA_TRANSPORT=" + transport()}};
    const std::string program = EXAMPLES_DIRECTORY "/" + example;
    auto server = ChildProcess::command({program, "serve", target().host + ":0"}, options);
    const std::string address = server.read_line().substr(std::string("listening on ").size());
    const Outcome client = ChildProcess::command({program, role, address}, options).finish(4 * patience);
    const Outcome served = server.finish();
    EXPECT_EQ(served.status + client.status, 0);
    EXPECT_EQ(served.errors + client.errors, "");
    return served.output + client.output;
  }

  /// What the client prints, where the server runs until it is killed.
  static std::string output_of_client(const std::string& example, const std::string& role) {
    const ChildOptions options{.environment = {"VERBENA_TRANSPORT=" + transport()}};
    const std::string program = EXAMPLES_DIRECTORY "/" + example;
    auto server = ChildProcess::command({program, "serve", target().host + ":0"}, options);
    const std::string address = server.read_line().substr(std::string("listening on ").size());
    const Outcome client = ChildProcess::command({program, role, address}, options).finish(4 * patience);
    EXPECT_EQ(client.status, 0);
    EXPECT_EQ(client.errors, "");
    return client.output;
  }
};
VERBENA_ON_EVERY_TARGET(Examples);

TEST_P(Examples, Hello) {
  if (!target().is_software()) {
    GTEST_SKIP() << "it uses loopback, which no adapter serves";
  }
  EXPECT_EQ(output_of("hello"), "received \"hello, verbena\" over " + transport() + "\n");
}

TEST_P(Examples, SendAndReceive) {
  EXPECT_EQ(output_of("send_receive"),
            connected() + "remote -> REMOTE\ndirect -> DIRECT\nmemory -> MEMORY\naccess -> ACCESS\n");
}

TEST_P(Examples, ReadAndWrite) {
  EXPECT_EQ(output_of("read_write"), connected() + "the server's memory holds \"written and read back\"\n");
}

TEST_P(Examples, Ring) {
  if (!target().is_software()) {
    GTEST_SKIP() << "the kernel's software devices do not place the last word last";
  }
  EXPECT_EQ(output_of_both("ring", "send"),
            "received 1000 messages\nsent 1000 messages over " + transport() + "\n");
}

TEST_P(Examples, Rpc) {
  EXPECT_EQ(output_of_client("rpc", "call"), connected() + "16 clients got 10 right answers each\n");
}

TEST_P(Examples, KeyValue) {
  EXPECT_EQ(output_of_client("key_value", "use"),
            connected() + "lemon: yellow\nverbena: purple\nthyme: not found\n");
}

TEST_P(Examples, BlockStore) {
  EXPECT_EQ(output_of_client("block_store", "use"),
            "stored and fetched 10 blocks over " + transport() + "\n");
}

TEST_P(Examples, SelectorEcho) {
  if (!target().is_software()) {
    GTEST_SKIP() << "it uses loopback, which no adapter serves";
  }
  EXPECT_TRUE(output_of("selector_echo").starts_with("one thread echoed "));
}

TEST_P(Examples, CoroutineEcho) {
  const std::string output = output_of("coroutine_echo");
  for (const char* number : {"1", "2", "3"}) {
    EXPECT_NE(output.find("echo over " + transport() + ": client " + number + "\n"), std::string::npos)
        << output;
  }
}

}  // namespace
}  // namespace verbena::test
