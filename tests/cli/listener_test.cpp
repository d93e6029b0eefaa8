// A listener goes on to serve a good client, whoever came before.

#include <sys/resource.h>
#include <sys/socket.h>

#include <deque>

#include "bench/plan.hpp"
#include "cli/command.hpp"
#include "copy/protocol.hpp"
#include "mailbox.hpp"

namespace verbena::test {
namespace {

// A plain TCP connection that says `words`, and then stays open.
class TcpVisitor {
 public:
  TcpVisitor(const SocketAddress& address, std::string_view words) {
    sockaddr_storage native{};
    const socklen_t length = address.to_native(native);
    socket_ = socket(native.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&native), length), 0);
    EXPECT_EQ(::send(socket_, words.data(), words.size(), MSG_NOSIGNAL), std::ssize(words));
  }
  TcpVisitor(const TcpVisitor&) = delete;
  TcpVisitor& operator=(const TcpVisitor&) = delete;
  ~TcpVisitor() { close(socket_); }

 private:
  int socket_;
};

class Listeners : public CommandTest {
 protected:
  // A listener that allows only shm has no open TCP port for junk to reach.
  static Words with_open_port(const Words& command) {
    return target().server == Transport::shm ? command + Words{"--transport", "shm,tcp"} : command;
  }

  void pester(const SocketAddress& address, const PrivateData& greeting) {
    if (target().server != Transport::hardware) {
      pester_over_tcp(address);
    }
    EXPECT_ERROR(group_.create_endpoint()->connect(address, patience, {.connection = over_target()}),
                 Errc::rejected);
    for (int count = 0; count < 24; ++count) {
      const auto& visitor = visitors_.emplace_back(group_.create_endpoint());
      visitor->connect(address, patience,
                       {.connection = over_target(), .parameters = {.private_data = greeting}});
      if (count % 8 == 1) {
        visitor->send(make_pattern(3, 1));
      } else if (count % 8 == 2) {
        visitor->close();
      }
    }
  }

 private:
  static ConnectionOptions over_target() { return {.transports = target().client}; }

  void pester_over_tcp(const SocketAddress& address) {
    rlimit limit{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    sockets_.emplace_back(address, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    sockets_.emplace_back(address, patterned_text(4096));
    for (std::size_t count = scaled(1000); count > 0; --count) {
      sockets_.emplace_back(address, "");
    }
  }

  std::deque<TcpVisitor> sockets_;
  EndpointGroup<cli::Mailbox> group_;
  std::vector<std::shared_ptr<cli::Mailbox>> visitors_;
};
VERBENA_ON_EVERY_TARGET(Listeners);

TEST_P(Listeners, CopyServesAGoodClientAfterJunkAndSilence) {
  Listening receiver(with_open_port(copy_receiver(outputs.path("out"))));
  pester(receiver.address, cli::copy::greeting);
  EXPECT_TRUE(succeeded(run_command(copy_sender(receiver.address, inputs.write("in", "the real thing")))));
  EXPECT_TRUE(succeeded(receiver.process.finish()));
  EXPECT_EQ(outputs.read("out"), "the real thing");
}

TEST_P(Listeners, BenchServesAGoodClientAfterJunkAndSilence) {
  Listening server(with_open_port(as_server({"bench", "send-lat", "--listen", any_port()})));
  pester(server.address, cli::Plan{.test = "send-lat"}.encode());
  EXPECT_TRUE(
      succeeded(run_command(as_client({"bench", "send-lat", "--connect", server.address.to_string(), "--size",
                                       "8", "--seconds", "0.01", "--wait", "sleep", "--verify"}))));
  EXPECT_TRUE(succeeded(server.process.finish()));
}

}  // namespace
}  // namespace verbena::test
