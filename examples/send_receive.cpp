// Send and receive: a client sends words, and the server returns each in capitals.
// Usage: send_receive [LOCAL_HOST]

#include <algorithm>
#include <cctype>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::size_t longest_word = 256;

// A send needs a receive that waits for it. So the first is posted before the connection is up, and each
// later one before the send that the peer will answer.
class Talker : public verbena::Endpoint {
 public:
  void say(std::string_view text) {
    std::ranges::copy(text, outbox_.as<char>().begin());
    post_send(verbena::send(outbox_.slice(0, text.size())).signaled()).throw_if_failed();
    is_sending_ = true;
  }

  // Also waits for the last send, after which the outbox is ours again.
  std::string hear() {
    std::optional<std::string> text;
    while (!text || is_sending_) {
      const verbena::WorkCompletion completion = wait_for_completion(10s).throw_if_failed();
      if (completion.is_receive()) {
        text.emplace(inbox_.as<char>().data(), completion.length());
      } else {
        is_sending_ = false;
      }
    }
    post_receive(verbena::receive(inbox_)).throw_if_failed();
    return *text;
  }

 private:
  void on_set_up() override {
    inbox_ = allocate(longest_word);
    outbox_ = allocate(longest_word);
    post_receive(verbena::receive(inbox_)).throw_if_failed();
  }

  verbena::Buffer inbox_;
  verbena::Buffer outbox_;
  bool is_sending_ = false;
};

void serve(verbena::ServerEndpoint<Talker>& listener) {
  const auto client = listener.accept(10s);
  for (std::string word = client->hear(); !word.empty(); word = client->hear()) {
    std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::toupper(letter); });
    client->say(word);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  verbena::EndpointGroup<Talker> group;
  const auto listener = group.create_server_endpoint();
  listener->bind({argc > 1 ? argv[1] : "127.0.0.1", 0});
  auto serving = std::async(std::launch::async, [&] { serve(*listener); });

  const auto server = group.create_endpoint();
  server->connect(listener->local_address(), 10s);
  std::cout << "connected over " << server->transport() << '\n';
  for (const char* word : {"remote", "direct", "memory", "access"}) {
    server->say(word);
    std::cout << word << " -> " << server->hear() << '\n';
  }
  server->say("");
  serving.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
