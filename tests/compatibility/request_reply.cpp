// A program written for verbena 0.1: requests and replies over endpoints, and then over message channels.
// It must build and run, unchanged, with every later release.
//
//   request_reply                    serves one client, and first prints the two addresses that it got
//   request_reply ADDRESS ADDRESS    is that client

#include <algorithm>
#include <array>
#include <cstdint>
#include <future>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr auto patience = 60s;
constexpr std::string_view greeting = "squares/1";
constexpr std::uint64_t word = sizeof(std::uint64_t);
constexpr std::uint64_t slots = 8;
constexpr std::uint64_t rounds = 200;

void require(bool holds, const char* claim) {
  if (!holds) {
    throw std::runtime_error(std::string("it is not so that ") + claim);
  }
}

// Answers each number with its square.
class Squarer : public verbena::ActiveEndpoint {
 public:
  explicit Squarer(std::promise<std::uint64_t>& served) : served_(served) {}

 private:
  void on_set_up() override {
    words_ = allocate(slots * word);
    for (std::uint64_t slot = 0; slot < slots; ++slot) {
      expect(slot);
    }
    set_private_data("welcome");
  }

  void on_completion(const verbena::WorkCompletion& completion) override {
    if (completion.status() == verbena::CompletionStatus::flushed) {
      return;
    }
    completion.throw_if_failed();
    const std::uint64_t slot = completion.id();
    if (!completion.is_receive()) {
      expect(slot);
      return;
    }
    std::uint64_t& number = words_.as<std::uint64_t>()[slot];
    number *= number;
    ++answers_;
    post_send(verbena::send(words_.slice(slot * word, word)).with_id(slot).signaled()).throw_if_failed();
  }

  void on_disconnected() override { served_.set_value(answers_); }

  void expect(std::uint64_t slot) {
    post_receive(verbena::receive(words_.slice(slot * word, word)).with_id(slot)).throw_if_failed();
  }

  std::promise<std::uint64_t>& served_;
  verbena::Buffer words_;
  std::uint64_t answers_ = 0;
};

void screen(verbena::ConnectRequest& request) {
  if (request.private_data.text() != greeting) {
    request.reject(greeting);
  }
}

void reverse_messages(verbena::MessageChannel& channel) {
  verbena::MessageResult request = channel.receive(patience);
  for (; request; request = channel.receive(patience)) {
    std::ranges::reverse(request.message().bytes());
    channel.send(request.message().bytes(), patience).throw_if_failed();
  }
  require(request == verbena::Errc::disconnected, "the client leaves in good order");
}

void serve() {
  std::promise<std::uint64_t> served;
  verbena::ActiveEndpointGroup squarers([&] { return std::make_shared<Squarer>(served); }, {.threads = 2});
  const std::shared_ptr<verbena::ServerEndpoint<Squarer>> numbers = squarers.create_server_endpoint();
  numbers->accept_all();
  numbers->bind("127.0.0.1:0", {.backlog = 8, .screen = screen});

  verbena::EndpointGroup<verbena::MessageChannel> channels;
  const auto texts = channels.create_server_endpoint();
  texts->bind({"127.0.0.1", 0});
  require(texts->is_bound() && texts->try_accept() == nullptr, "nobody has connected yet");
  std::cout << numbers->local_address() << ' ' << texts->local_address() << '\n' << std::flush;

  reverse_messages(*texts->accept(patience));
  std::future<std::uint64_t> answers = served.get_future();
  require(answers.wait_for(patience) == std::future_status::ready && answers.get() == rounds,
          "every number was answered");
}

void be_turned_away(verbena::EndpointGroup<>& group, const verbena::Address& address) {
  const auto endpoint = group.create_endpoint();
  try {
    endpoint->connect(address, patience, {.parameters = {.private_data = "cubes/1"}});
  } catch (const verbena::Error& error) {
    require(error.code() == verbena::Errc::rejected && !error.cause().empty(), "the error says why");
  }
  require(endpoint->state() == verbena::EndpointState::failed, "another greeting is rejected");
  require(endpoint->peer_private_data().text() == greeting, "the rejection has an answer");
}

verbena::Transport ask_for_squares(verbena::EndpointGroup<>& group, const verbena::Address& address) {
  const auto endpoint = group.create_endpoint();
  endpoint->start_connect(address, patience,
                          {.connection = {.keepalive = 30s},
                           .parameters = {.private_data = greeting},
                           .queue_sizes = {.sends = 16, .receives = 16}});
  require(endpoint->finish_connect(patience) && endpoint->is_connected(), "it connects");
  require(endpoint->peer_private_data().text() == "welcome", "the accept has private data");
  require(endpoint->limits().sends >= 16 && !endpoint->is_server_side(), "it got the queues it asked for");
  require(endpoint->wait_for_completion(0s).code() == verbena::Errc::timed_out, "nothing completes unasked");

  const verbena::Buffer question = group.allocate(word);
  const verbena::Buffer answer = group.allocate(word);
  verbena::PostReceiveMethod expect = endpoint->prepare_post_receive(verbena::receive(answer));
  verbena::PostSendMethod ask = endpoint->prepare_post_send(verbena::send(question).signaled());
  for (std::uint64_t number = 0; number < rounds; ++number) {
    question.as<std::uint64_t>()[0] = number;
    ask.work_request(0).set_id(number);
    expect.execute().throw_if_failed();
    ask.execute().throw_if_failed();
    for (int pending = 2; pending > 0; --pending) {
      const verbena::WorkCompletion done = endpoint->wait_for_completion(patience).throw_if_failed();
      require(done.is_receive() ? done.length() == word : done.id() == number, "both ways are reported");
    }
    require(answer.as<std::uint64_t>()[0] == number * number, "the answer is the square");
  }
  require(endpoint->counters().bytes_received == rounds * word, "the counters add up");

  endpoint->disconnect();
  require(endpoint->wait_for_disconnect(patience) && !endpoint->error(), "it ends in good order");
  endpoint->close();
  std::array<verbena::WorkCompletion, 4> none;
  require(endpoint->is_closed() && !endpoint->poll(none), "a closed endpoint has nothing more");
  return endpoint->transport();
}

void ask_for_reversals(const verbena::Address& address) {
  verbena::EndpointGroup group(
      [] { return std::make_shared<verbena::MessageChannel>(verbena::MessageOptions{.window = 4}); });
  const auto channel = group.create_endpoint();
  channel->connect(address, patience);
  for (const std::string& text :
       {std::string(), std::string("stressed"), std::string(100'000, '.') + "end"}) {
    channel->send(text, patience).throw_if_failed();
    const verbena::Message reply = channel->receive(patience).throw_if_failed();
    require(reply.text() == std::string(text.rbegin(), text.rend()), "the text comes back reversed");
  }
  channel->flush(patience).throw_if_failed();
  channel->close().throw_if_failed();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    serve();
    return 0;
  }
  verbena::EndpointGroup group;
  be_turned_away(group, argv[1]);
  const verbena::Transport transport = ask_for_squares(group, argv[1]);
  ask_for_reversals(argv[2]);
  std::cout << transport << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
