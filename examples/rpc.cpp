// An RPC server, and many clients. A request is any number of integers, and its reply is their sum.
// Usage: rpc serve :7471, and then rpc call HOST:7471

#include <unistd.h>

#include <cstring>
#include <future>
#include <iostream>
#include <numeric>
#include <vector>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::uint32_t sum_method = 1;
constexpr std::size_t client_count = 16;
constexpr std::size_t calls_each = 10;

void add_up(verbena::RpcCall& call) {
  std::uint64_t sum = 0;
  std::uint32_t term = 0;
  for (auto rest = call.bytes(); rest.size() >= sizeof term; rest = rest.subspan(sizeof term)) {
    std::memcpy(&term, rest.data(), sizeof term);
    sum += term;
  }
  call.reply(std::to_string(sum));
}

void serve(const verbena::Address& address) {
  verbena::RpcServer server({.group = {.threads = 2}});
  server.handle(sum_method, add_up);
  std::cout << "listening on " << server.listen(address) << '\n' << std::flush;
  ::pause();
}

verbena::Transport call_repeatedly(const verbena::Address& address) {
  verbena::RpcClient client(address, 10s);
  for (std::size_t call = 0; call < calls_each; ++call) {
    std::vector<std::uint32_t> terms(call * call * 30);  // From no bytes to 10 KB.
    std::iota(terms.begin(), terms.end(), 1);
    const verbena::RpcResult sum = client.call(sum_method, std::as_bytes(std::span(terms)), 10s);
    sum.throw_if_failed();
    if (sum.text() != std::to_string(terms.size() * (terms.size() + 1) / 2)) {
      throw std::runtime_error("a sum is wrong");
    }
  }
  return client.endpoint()->transport();
}

void call(const verbena::Address& address) {
  std::vector<std::future<verbena::Transport>> clients(client_count);
  for (auto& client : clients) {
    client = std::async(std::launch::async, call_repeatedly, address);
  }
  verbena::Transport transport{};
  for (auto& client : clients) {
    transport = client.get();
  }
  std::cout << "connected over " << transport << '\n'
            << client_count << " clients got " << calls_each << " right answers each\n";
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
