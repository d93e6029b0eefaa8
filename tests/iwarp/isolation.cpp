#include <unistd.h>

#include <future>

#include "foreign_peer.hpp"

// Where shared memory does not reach: another network, and another user.

namespace verbena::test {
namespace {

/// Sends a file from the standard input of one `verbena copy` to the standard output of another.
void expect_copy(const std::string& host, const ChildOptions& listener_options,
                 std::vector<std::string> sender_command, const ChildOptions& sender_options) {
  const std::vector<std::byte> file = make_pattern((3 * mib) + 1, 1);
  ChildProcess listener =
      ChildProcess::command({VERBENA_COMMAND, "copy", "--listen", host + ":0", "-"}, listener_options);
  const std::string announcement = listener.read_error_line();
  const std::string port = std::to_string(std::stoul(announcement.substr(announcement.rfind(':') + 1)));
  sender_command.insert(sender_command.end(), {VERBENA_COMMAND, "copy", "--to", host + ':' + port, "-"});
  ChildProcess sender = ChildProcess::command(sender_command, sender_options);

  auto receiving = std::async(std::launch::async, [&] { return listener.finish(); });
  sender.write({reinterpret_cast<const char*>(file.data()), file.size()});
  const Outcome sent = sender.finish();
  const Outcome received = receiving.get();
  EXPECT_EQ(sent.status, 0) << sent.errors;
  EXPECT_EQ(received.status, 0) << received.errors;
  EXPECT_NE((sent.output + sent.errors).find("tcp"), std::string::npos) << sent.errors;
  EXPECT_TRUE(same_bytes(std::as_bytes(std::span(received.output)), file));
}

class TwoHosts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = NetworkNamespace::why_unavailable()) {
      GTEST_SKIP() << *reason;
    }
    near.emplace().link("192.0.2.2/24", far.emplace(), "192.0.2.1/24");
  }

  std::optional<NetworkNamespace> near;
  std::optional<NetworkNamespace> far;
};

TEST_F(TwoHosts, CopyCrossesAVethPair) {
  expect_copy("192.0.2.1", {.network = &*far}, {}, {.network = &*near});
}

TEST_F(TwoHosts, AHostThatVanishesIsNoticedByAnIdleConnection) {
  const Target target = Target::parse("tcp=tcp@192.0.2.1");
  const Listener listener = [&] {
    const NetworkNamespace::Visit visit(*far);
    return Listener(target);
  }();
  const NetworkNamespace::Visit visit(*near);
  const Side client =
      Side::resolve(target, target.address(listener.port()), {.connection = {.keepalive = 1s}});
  client.id.connect(patience);
  const Side server = listener.accept();
  client.await(EventType::established);
  far->drop_incoming();
  EXPECT_TRUE(mentions(client.await_end().error, "no longer answers"));
}

TEST(TwoUsers, CopyFallsBackFromShmToTcp) {
  if (::geteuid() != 0) {
    GTEST_SKIP() << "only root can become another user";
  }
  // The one capability lets it read a build tree that is root's alone.
  expect_copy("127.0.0.1", {},
              {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=+dac_override",
               "--ambient-caps=+dac_override"},
              {});
}

}  // namespace
}  // namespace verbena::test
