// A server that sleeps is woken by its client or the kernel, whichever interface it uses. These count the
// wake-ups of the library's own threads, and never time them.

#include <asio/io_context.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <deque>
#include <thread>

#include "sockets/fixture.hpp"
#include "verbena/asio.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t requests_per_spell = 200;
constexpr std::size_t connection_count = 5;  // On tcp, more than a poll visits.
constexpr std::size_t request_size = 5000;   // Neither inline, nor a small message.

/// For each line from the parent, it makes a spell of requests. Between them the server falls asleep.
template <typename Ask>
void ask_when_told(Ask ask) {
  const std::vector<std::byte> request = make_pattern(request_size, 1);
  while (!hear_parent().empty()) {
    for (std::size_t number = 0; number < requests_per_spell; ++number) {
      std::this_thread::sleep_for(100us);
      ask(number % connection_count, request);
    }
  }
}

VERBENA_PEER(asks_by_socket) {
  std::vector<SocketChannel> sockets;
  while (sockets.size() < connection_count) {
    sockets.push_back(dial_parent(arguments));
  }
  ask_when_told([&](std::size_t index, std::span<const std::byte> request) {
    EXPECT_OK(sockets[index].write_all(request, patience));
    expect_pattern(sockets[index], request_size, 1);
  });
}

VERBENA_PEER(asks_by_channel) {
  EndpointGroup<MessageChannel> group;
  std::vector<std::shared_ptr<MessageChannel>> channels;
  while (channels.size() < connection_count) {
    channels.emplace_back(group.create_endpoint())
        ->connect(arguments.at(1), patience,
                  {.connection = {.transports = Target::parse(arguments.at(0)).client}});
  }
  ask_when_told([&](std::size_t index, std::span<const std::byte> request) {
    EXPECT_OK(channels[index]->send(request, patience));
    EXPECT_TRUE(has_pattern(channels[index]->receive(patience).throw_if_failed().bytes(), 1));
  });
}

class SleepingServer : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (!IsSkipped() && !target().is_software()) {
      GTEST_SKIP() << "an emulated adapter is so slow that the library's timers take over";
    }
  }

  /// `step` is one turn of the server's loop, which counts its answers in `answered_`.
  void expect_no_thread_between(const std::string& client_name, const SocketAddress& address,
                                const std::function<void()>& step) {
    ChildProcess client = ChildProcess::peer(client_name, {target().to_string(), address.to_string()});
    const auto wake_ups_beyond_ticks = [&] {
      constexpr auto tick = 2ms;
      const auto count = [] {
        return static_cast<std::ptrdiff_t>(sleep_count_of("verbena-device") +
                                           sleep_count_of("verbena-service") +
                                           sleep_count_of("verbena-events"));
      };
      const Deadline start = Clock::now();
      const std::ptrdiff_t before = count();
      answered_ = 0;
      client.write_line("ask");
      while (answered_ < requests_per_spell && Clock::now() < start + patience) {
        step();
      }
      EXPECT_EQ(answered_, requests_per_spell);
      return count() - before - ((Clock::now() - start) / tick);
    };
    // A thread that the machine holds up for a whole tick does get the library's help.
    EXPECT_TRUE(eventually([&] { return wake_ups_beyond_ticks() < std::ptrdiff_t{requests_per_spell / 8}; }));
  }

  /// `select` waits for the next keys.
  void expect_it_of_a_selector(const std::function<std::span<const SelectionKey>(Selector&)>& select) {
    struct Accepted {
      SocketChannel socket;
      std::size_t unanswered = 0;
    };
    ServerSocketChannel listener = listen_on(target());
    std::deque<Accepted> accepted;
    Selector selector = open_selector();
    listener.set_blocking(false);
    selector.add(listener, Interest::accept);
    std::vector<std::byte> bytes(request_size);
    const std::vector<std::byte> answer = make_pattern(request_size, 1);
    expect_no_thread_between("asks_by_socket", address_of(listener), [&] {
      for (const SelectionKey& key : select(selector)) {
        if (key.is_ready(Interest::accept)) {
          Accepted& fresh = accepted.emplace_back(Accepted{.socket = listener.accept().value()});
          fresh.socket.set_blocking(false);
          selector.add(fresh.socket, Interest::read, &fresh);
          continue;
        }
        Accepted& ready = *std::any_cast<Accepted*>(key.attachment());
        ready.unanswered += ready.socket.read(bytes).throw_if_failed();
        if (ready.unanswered == request_size) {
          EXPECT_OK(ready.socket.write_all(answer));
          ready.unanswered = 0;
          ++answered_;
        }
      }
    });
  }

  std::atomic<std::size_t> answered_ = 0;
};
VERBENA_ON_EVERY_TARGET(SleepingServer);

TEST_P(SleepingServer, InASelector) {
  expect_it_of_a_selector([](Selector& selector) { return selector.select(patience); });
}

TEST_P(SleepingServer, OnASelectorsDescriptor) {
  expect_it_of_a_selector([](Selector& selector) {
    EXPECT_TRUE(is_readable(selector.descriptor(), patience));
    return selector.select_now();
  });
}

TEST_P(SleepingServer, InAsioWithSockets) {
  struct Accepted {
    AsioSocket socket;
    std::array<std::byte, request_size> bytes{};
  };
  asio::io_context context;
  AsioSocketAcceptor acceptor(context.get_executor(), target().address().resolve(patience).front(),
                              target().server);
  std::deque<Accepted> accepted;
  std::function<void(Accepted&)> echo = [&](Accepted& each) {
    asio::async_read(each.socket, asio::buffer(each.bytes), [&](std::error_code read_error, std::size_t) {
      ASSERT_FALSE(read_error);
      asio::async_write(each.socket, asio::buffer(each.bytes), [&](std::error_code write_error, std::size_t) {
        ASSERT_FALSE(write_error);
        ++answered_;
        echo(each);
      });
    });
  };
  for (std::size_t count = 0; count < connection_count; ++count) {
    acceptor.async_accept([&](std::error_code error, AsioSocket socket) {
      ASSERT_FALSE(error);
      echo(accepted.emplace_back(Accepted{.socket = std::move(socket)}));
    });
  }
  expect_no_thread_between("asks_by_socket", address_of(acceptor.channel()),
                           [&] { context.run_one_for(patience); });
}

class CountedEcho final : public ActiveMessageChannel {
 public:
  explicit CountedEcho(std::atomic<std::size_t>& answered) : answered_(&answered) {}

 private:
  void on_message(Message message) override {
    EXPECT_OK(try_send(message.bytes()));
    ++*answered_;
  }

  std::atomic<std::size_t>* answered_;
};

TEST_P(SleepingServer, OnAGroupsDescriptor) {
  ActiveEndpointGroup group([this] { return std::make_shared<CountedEcho>(answered_); },
                            {.group = {.threadless = true}});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  expect_no_thread_between("asks_by_channel", listener->local_address(), [&] {
    EXPECT_TRUE(!group.arm() || is_readable(group.descriptor(), patience));
    group.progress();
  });
}

TEST_P(SleepingServer, InAnActiveGroupsThread) {
  ActiveEndpointGroup group([this] { return std::make_shared<CountedEcho>(answered_); });
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  expect_no_thread_between("asks_by_channel", listener->local_address(),
                           [&] { EXPECT_TRUE(eventually([&] { return answered_ == requests_per_spell; })); });
}

TEST_P(SleepingServer, InAsioWithChannels) {
  using Channel = std::shared_ptr<AsioMessageChannel>;
  asio::io_context context;
  AsioGroup<AsioMessageChannel> group(context.get_executor());
  auto acceptor = group.listen(target().address(), {.connection = {.transports = target().server}});
  const std::vector<std::byte> answer = make_pattern(request_size, 1);
  std::function<void(const Channel&)> echo = [&](const Channel& channel) {
    channel->async_receive([&, channel](std::error_code receive_error, const Message& /*request*/) {
      ASSERT_FALSE(receive_error);
      channel->async_send(answer, [&, channel](std::error_code send_error) {
        ASSERT_FALSE(send_error);
        ++answered_;
        echo(channel);
      });
    });
  };
  for (std::size_t count = 0; count < connection_count; ++count) {
    acceptor.async_accept([&](std::error_code error, const Channel& channel) {
      ASSERT_FALSE(error);
      echo(channel);
    });
  }
  expect_no_thread_between("asks_by_channel", acceptor.local_address(),
                           [&] { context.run_one_for(patience); });
}

}  // namespace
}  // namespace verbena::test
