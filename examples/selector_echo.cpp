// One thread serves many clients with a Selector. It echoes what each sends, and never waits for a slow one.
// The clients here are threads with blocking sockets, so that the program needs no arguments.

#include <algorithm>
#include <any>
#include <cstddef>
#include <future>
#include <iostream>
#include <memory>
#include <span>
#include <utility>
#include <vector>
#include <verbena/verbena.hpp>

namespace {

using namespace std::chrono_literals;
using verbena::Interest;

constexpr int client_count = 50;

struct Client {
  verbena::SocketChannel channel;
  std::vector<std::byte> buffer = std::vector<std::byte>(16 << 10);
  std::span<const std::byte> unsent{};
};

// Reads if all has been echoed, and writes what it can. Returns false when the client has gone.
bool echo(const verbena::SelectionKey& key, Client& client) {
  if (client.unsent.empty()) {
    const verbena::IoResult got = client.channel.read(client.buffer);
    if (!got) {
      return false;
    }
    client.unsent = std::span(client.buffer).first(got.count());
  }
  const verbena::IoResult sent = client.channel.write(client.unsent);
  client.unsent = client.unsent.subspan(sent.count());
  key.set_interests(client.unsent.empty() ? Interest::read : Interest::write);
  return sent.is_success();
}

void serve(verbena::ServerSocketChannel& listener) {
  verbena::Selector selector = verbena::open_selector();
  listener.set_blocking(false);
  selector.add(listener, Interest::accept);

  for (int finished = 0; finished < client_count;) {
    const auto ready = selector.select(30s);
    if (ready.empty()) {
      throw verbena::Error(verbena::Errc::timed_out, "wait for clients");
    }
    for (const verbena::SelectionKey& key : ready) {
      if (key.is_ready(Interest::accept)) {
        while (auto channel = listener.accept()) {
          const auto client = std::make_shared<Client>(Client{.channel = std::move(*channel)});
          client->channel.set_blocking(false);
          selector.add(client->channel, Interest::read, client);  // The key now owns the client.
        }
      } else if (!echo(key, *std::any_cast<std::shared_ptr<Client>&>(key.attachment()))) {
        key.cancel();
        ++finished;
      }
    }
  }
}

bool comes_back(verbena::Socket socket, int number) {
  const std::vector<std::byte> message(100'000, static_cast<std::byte>(number));
  std::vector<std::byte> answer(message.size());
  socket.write_all(message, 30s).throw_if_failed();
  socket.read_exactly(answer, 30s).throw_if_failed();
  return answer == message;
}

}  // namespace

int main() try {
  verbena::ServerSocketChannel listener = verbena::open_server_socket_channel(verbena::AddressFamily::ipv4);
  listener.bind("127.0.0.1:0");

  // A client's connect() does not wait for accept().
  std::vector<verbena::Socket> sockets(client_count);
  for (verbena::Socket& socket : sockets) {
    socket = verbena::open_socket(verbena::AddressFamily::ipv4);
    socket.connect(listener.local_address(), 30s);
  }
  std::vector<std::future<bool>> clients;
  clients.reserve(sockets.size());
  for (int number = 0; verbena::Socket & socket : sockets) {
    clients.push_back(std::async(std::launch::async, comes_back, std::move(socket), ++number));
  }
  serve(listener);

  const auto echoed = std::ranges::count_if(clients, [](auto& client) { return client.get(); });
  std::cout << "one thread echoed " << echoed << " of " << client_count << " clients\n";
  return echoed == client_count ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
