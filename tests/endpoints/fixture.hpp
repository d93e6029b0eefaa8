#pragma once

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "support/support.hpp"
#include "verbena/verbena.hpp"

namespace verbena {

inline void PrintTo(EndpointState state, std::ostream* out) { *out << to_string(state); }

}  // namespace verbena

namespace verbena::test {

using Lines = std::vector<std::string>;

/// What happened, in order. Thread-safe.
class Journal {
 public:
  void add(std::string line) {
    const std::scoped_lock lock(mutex_);
    lines_.push_back(std::move(line));
  }
  [[nodiscard]] Lines lines() const {
    const std::scoped_lock lock(mutex_);
    return lines_;
  }
  /// Waits until there are `count` lines.
  [[nodiscard]] Lines await(std::size_t count) const {
    EXPECT_TRUE(eventually([&] { return lines().size() >= count; }));
    return lines();
  }
  /// For GroupOptions::on_error.
  [[nodiscard]] auto error_handler() {
    return [this](const Error& error) { add(error.what()); };
  }

 private:
  mutable std::mutex mutex_;
  Lines lines_;
};

/// An endpoint that notes its hooks.
template <typename Base>
class Noting : public Base {
 public:
  Journal journal;

 protected:
  void on_set_up() override { journal.add("set_up"); }
  void on_connected() override { journal.add("connected"); }
  void on_connect_failed(const Error& /*error*/) override { journal.add("connect_failed"); }
  void on_device_event(EventType event) override { journal.add(std::string(to_string(event))); }
  void on_disconnected() override { journal.add("disconnected"); }
};

using NotingEndpoint = Noting<Endpoint>;

/// Holds threads up until it is opened.
class Gate {
 public:
  void open() { opener_.set_value(); }
  void pass() const {
    EXPECT_EQ(std::shared_future(opened_).wait_until(deadline_), std::future_status::ready);
  }

 private:
  Deadline deadline_ = Clock::now() + patience;
  std::promise<void> opener_;
  std::shared_future<void> opened_ = opener_.get_future().share();
};

template <typename Client, typename Server = Client>
struct Ends {
  std::shared_ptr<Client> client;
  std::shared_ptr<Server> server;
};

inline std::uint64_t word_at(const Buffer& buffer, std::uint64_t index) {
  std::uint64_t word = 0;
  std::memcpy(&word, buffer.bytes().subspan(8 * index, 8).data(), 8);
  return word;
}

inline ReceiveRequest receive_word(const Buffer& buffer, std::uint64_t index) {
  return receive(buffer.slice(8 * index, 8)).with_id(index);
}

/// The id of every send_word().
inline constexpr std::uint64_t word_sent = ~std::uint64_t{0};

inline void send_word(const Endpoint& endpoint, std::uint64_t word) {
  endpoint.post_send(send_inline(std::as_bytes(std::span(&word, 1))).with_id(word_sent).signaled())
      .throw_if_failed();
}

/// A set-up handler that posts a receive for each of the first `count` words of `buffer`.
inline SetUpHandler receive_words(const Buffer& buffer, std::uint64_t count) {
  return [buffer, count](Endpoint& endpoint) {
    for (std::uint64_t index = 0; index < count; ++index) {
      endpoint.post_receive(receive_word(buffer, index)).throw_if_failed();
    }
  };
}

/// Waits for the next receive, passing over the completions of sends.
inline WorkCompletion next_receive(const Endpoint& endpoint) {
  WorkCompletion completion;
  do {
    completion = endpoint.wait_for_completion(patience).throw_if_failed();
  } while (!completion.is_receive());
  return completion;
}

/// Sends every word back. It keeps `depth` receives posted.
class EchoEndpoint : public ActiveEndpoint {
 public:
  explicit EchoEndpoint(std::uint64_t depth = 4) : depth_(depth) {}

 protected:
  void on_set_up() override {
    inbox_ = allocate(8 * depth_);
    receive_words(inbox_, depth_)(*this);
  }
  void on_completion(const WorkCompletion& completion) override {
    if (completion.is_success() && completion.is_receive()) {
      const std::uint64_t word = word_at(inbox_, completion.id());
      post_receive(receive_word(inbox_, completion.id())).throw_if_failed();
      send_word(*this, word);
    }
  }

 private:
  std::uint64_t depth_;
  Buffer inbox_;
};

/// Sends `word` to an echo, and returns its answer.
inline std::uint64_t echo(const Endpoint& endpoint, const Buffer& inbox, std::uint64_t word) {
  endpoint.post_receive(receive_word(inbox, 0)).throw_if_failed();
  send_word(endpoint, word);
  next_receive(endpoint);
  return word_at(inbox, 0);
}

class EndpointTest : public TargetTest {
 protected:
  template <typename E>
  static std::shared_ptr<ServerEndpoint<E>> listen(EndpointGroup<E>& group, ListenOptions options = {}) {
    auto listener = group.create_server_endpoint();
    options.connection.transports = target().server;
    listener->bind(target().address(), std::move(options));
    return listener;
  }

  static ConnectOptions on_target(ConnectOptions options = {}) {
    options.connection.transports = target().client;
    return options;
  }

  template <typename E>
  static std::shared_ptr<E> dial(EndpointGroup<E>& group, const Address& address,
                                 ConnectOptions options = {}) {
    auto endpoint = group.create_endpoint();
    endpoint->connect(address, patience, on_target(std::move(options)));
    return endpoint;
  }

  /// Both ends of a new connection, in one group.
  template <typename E>
  static Ends<E> connect_ends(EndpointGroup<E>& group, ListenOptions server = {},
                              ConnectOptions client = {}) {
    const auto listener = listen(group, std::move(server));
    return {dial(group, listener->local_address(), std::move(client)), listener->accept(patience)};
  }

  /// An address whose listener has just closed.
  static SocketAddress vacated_address() {
    EndpointGroup group;
    return listen(group)->local_address();
  }
};

}  // namespace verbena::test
