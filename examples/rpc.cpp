// An RPC server on an active group, and many clients. A request is any number of integers, and its reply is
// their sum. The channels take care of receives, credits and long requests.
// Usage: rpc serve :7471, and then rpc call HOST:7471

#include <unistd.h>

#include <cstring>
#include <deque>
#include <future>
#include <iostream>
#include <numeric>
#include <vector>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::size_t client_count = 16;
constexpr std::size_t calls_each = 10;

std::uint64_t sum_of(std::span<const std::byte> request) {
  std::uint64_t sum = 0;
  for (std::uint32_t term = 0; request.size() >= sizeof term; request = request.subspan(sizeof term)) {
    std::memcpy(&term, request.data(), sizeof term);
    sum += term;
  }
  return sum;
}

// The server's end of one connection. Its callbacks never overlap, so it needs no lock.
class Session : public verbena::ActiveMessageChannel {
  void on_message(verbena::Message request) override {
    requests_.push_back(std::move(request));
    reply();
  }
  void on_writable() override { reply(); }

  // A request is kept until its reply has left. So a client that reads no replies soon cannot send either.
  void reply() {
    for (; !requests_.empty(); requests_.pop_front()) {
      const std::uint64_t sum = sum_of(requests_.front().bytes());
      if (!try_send(std::as_bytes(std::span(&sum, 1)))) {
        return;
      }
    }
  }

  std::deque<verbena::Message> requests_;
};

void call_repeatedly(verbena::MessageChannel& server) {
  for (std::size_t call = 0; call < calls_each; ++call) {
    std::vector<std::uint32_t> terms(call * call * 30);  // From no bytes to 10 KB.
    std::iota(terms.begin(), terms.end(), 1);
    server.send(std::as_bytes(std::span(terms)), 10s).throw_if_failed();

    const verbena::Message reply = server.receive(10s).throw_if_failed();
    const std::uint64_t expected = terms.size() * (terms.size() + 1) / 2;
    if (reply.size() != sizeof expected || std::memcmp(reply.bytes().data(), &expected, reply.size()) != 0) {
      throw std::runtime_error("a sum is wrong");
    }
  }
}

void serve(const verbena::Address& address) {
  verbena::ActiveEndpointGroup<Session> group({.threads = 2});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(address);
  std::cout << "listening on " << listener->local_address() << '\n' << std::flush;
  ::pause();
}

void call(const verbena::Address& address) {
  verbena::EndpointGroup<verbena::MessageChannel> group;
  std::vector<std::future<void>> clients;
  for (std::size_t index = 0; index < client_count; ++index) {
    const auto channel = group.create_endpoint();
    channel->connect(address, 10s);
    if (index == 0) {
      std::cout << "connected over " << channel->transport() << '\n';
    }
    clients.push_back(std::async(std::launch::async, [channel] { call_repeatedly(*channel); }));
  }
  for (auto& client : clients) {
    client.get();
  }
  std::cout << client_count << " clients got " << calls_each << " right answers each\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "call") {
    throw std::invalid_argument("usage: rpc serve|call ADDRESS");
  }
  role == "serve" ? serve(argv[2]) : call(argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
