#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <vector>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class EchoChannel : public ActiveMessageChannel {
 public:
  EchoChannel() : ActiveMessageChannel({.window = 8}) {}

  std::atomic<bool> was_refused = false;

 private:
  void on_message(Message message) override {
    kept_.push_back(std::move(message));
    on_writable();
  }
  void on_writable() override {
    for (; !kept_.empty(); kept_.pop_front()) {
      if (!try_send(kept_.front().bytes())) {
        was_refused = true;
        return;
      }
    }
  }

  std::deque<Message> kept_;
};

// Passes its messages to another thread.
class RelayChannel : public ActiveMessageChannel {
 public:
  Message take() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, patience, [this] { return !inbox_.empty(); })) {
      throw std::runtime_error("no message came");
    }
    Message message = std::move(inbox_.front());
    inbox_.pop_front();
    return message;
  }

  // Tries again only when told to, so a missed on_writable() fails the test.
  Result insist(const std::function<Result()>& attempt) {
    std::unique_lock lock(mutex_);
    Result result;
    while ((result = attempt()).code() == Errc::queue_full) {
      if (!changed_.wait_for(lock, patience, [this, seen = calls_] { return calls_ != seen; })) {
        return Errc::timed_out;
      }
    }
    return result;
  }

 private:
  void on_message(Message message) override {
    if (message.text().starts_with("throw")) {
      throw std::runtime_error(std::string(message.text()));
    }
    const std::scoped_lock lock(mutex_);
    inbox_.push_back(std::move(message));
    changed_.notify_all();
  }
  void on_writable() override {
    const std::scoped_lock lock(mutex_);
    ++calls_;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Message> inbox_;
  std::size_t calls_ = 0;
};

class ActiveMessages : public ChannelTest {};
VERBENA_ON_EVERY_TARGET(ActiveMessages);

TEST_P(ActiveMessages, OneServerEchoesForManyClients) {
  ActiveEndpointGroup<EchoChannel> group({.threads = 2});
  const auto listener = listen(group);
  listener->accept_all();
  std::vector<std::future<void>> callers;
  callers.reserve(8);
  for (std::size_t first = 0; first < 8000; first += 1000) {
    callers.push_back(std::async(std::launch::async, [first, channel = connect(listener->local_address())] {
      for (std::size_t number = first; number < first + scaled(100); ++number) {
        send_numbered(*channel, mixed_size(number), number);
        ASSERT_TRUE(is_numbered(next_message(*channel), mixed_size(number), number));
      }
    }));
  }
  for (auto& caller : callers) {
    caller.get();
  }
}

TEST_P(ActiveMessages, AClientThatReadsNoRepliesIsHeldBackAndLosesNone) {
  ActiveEndpointGroup<EchoChannel> group;
  const auto listener = listen(group);
  const auto client = connect(listener->local_address(), {.window = 2});
  const auto server = listener->accept(patience);
  constexpr std::size_t size = 4096;
  constexpr std::size_t count = 2 + 8 + 1000;  // The two windows, and what the client moves aside.
  for (std::size_t number = 0; number < count; ++number) {
    send_numbered(*client, size, number);
  }
  EXPECT_EQ(client->send({}, a_moment).code(), Errc::timed_out);
  EXPECT_TRUE(server->was_refused);
  for (std::size_t number = 0; number < count; ++number) {
    ASSERT_TRUE(is_numbered(next_message(*client), size, number));
  }
}

TEST_P(ActiveMessages, OtherThreadsSendFlushAndRelease) {
  ActiveEndpointGroup<RelayChannel> group({.threads = 2});
  const auto listener = listen(group);
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience, connect_options());
  const auto server = listener->accept(patience);

  const std::size_t count = scaled(1000);
  auto sending = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < count; ++number) {
      const auto message = make_pattern(mixed_size(number), number);
      ASSERT_OK(client->insist([&] { return client->try_send(message); }));
    }
    ASSERT_OK(client->insist([&] { return client->try_flush(); }));
    client->close();
    EXPECT_EQ(client->try_send({}).code(), Errc::closed);
  });
  for (std::size_t number = 0; number < count; ++number) {
    ASSERT_TRUE(is_numbered(server->take(), mixed_size(number), number));
  }
  sending.get();
}

TEST_P(ActiveMessages, EveryExceptionIsReportedAndCostsNoOtherMessage) {
  std::string reports;
  ActiveEndpointGroup<RelayChannel> group(
      {.group = {.on_error = [&](const Error& error) { reports += error.what(); }}});
  const auto listener = listen(group);
  const auto client = connect(listener->local_address());
  // Those behind the large one are delivered along with it, by the completion of its read.
  send_numbered(*client, 500'000, 0);
  ASSERT_OK(client->send("throw one", patience));
  ASSERT_OK(client->send("throw two", patience));
  send_numbered(*client, 8, 1);
  const auto server = listener->accept(patience);
  EXPECT_TRUE(is_numbered(server->take(), 500'000, 0));
  EXPECT_TRUE(is_numbered(server->take(), 8, 1));
  group.close();
  EXPECT_NE(reports.find("throw one"), std::string::npos) << reports;
  EXPECT_NE(reports.find("throw two"), std::string::npos) << reports;
}

}  // namespace
}  // namespace verbena::test
