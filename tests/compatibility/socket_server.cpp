// A program written for verbena 0.1: a server that answers many sockets from one thread, in capitals.
// It must build and run, unchanged, with every later release.
//
//   socket_server            serves three connections, and first prints the address that it got
//   socket_server ADDRESS    makes them

#include <algorithm>
#include <any>
#include <array>
#include <cctype>
#include <iostream>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;
using verbena::AddressFamily;
using verbena::Interest;

namespace {

constexpr auto patience = 60s;
constexpr int connections = 3;

void require(bool holds, const char* claim) {
  if (!holds) {
    throw std::runtime_error(std::string("it is not so that ") + claim);
  }
}

struct Client {
  verbena::SocketChannel channel;
  std::string unsent{};
};

// Returns false once the client has finished.
bool step(const verbena::SelectionKey& key) {
  Client& client = *std::any_cast<std::shared_ptr<Client>&>(key.attachment());
  if (key.is_ready(Interest::read)) {
    std::array<char, 4096> input{};
    const verbena::IoResult got = client.channel.read(input);
    if (got.is_end_of_stream()) {
      key.cancel();
      client.channel.set_blocking(true);
      client.channel.close();
      return false;
    }
    for (const char letter : std::span(input).first(got.throw_if_failed())) {
      client.unsent += static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    }
  }
  client.unsent.erase(0, client.channel.write(client.unsent).throw_if_failed());
  key.set_interests(client.unsent.empty() ? Interest::read : Interest::write);
  return true;
}

void serve() {
  verbena::ServerSocketChannel listener = verbena::open_server_socket_channel(AddressFamily::ipv4);
  listener.set_option(verbena::socket_option::receive_buffer_size, 128 * 1024);
  listener.bind("127.0.0.1:0", connections);
  listener.set_blocking(false);
  verbena::Selector selector = verbena::open_selector();
  const verbena::SelectionKey listening = selector.add(listener, Interest::accept);
  require(selector.select_now().empty(), "nobody has connected yet");
  std::cout << listener.local_address() << '\n' << std::flush;

  const verbena::Deadline deadline = verbena::Clock::now() + patience;
  for (int served = 0; served < connections;) {
    require(verbena::Clock::now() < deadline, "the clients finish in time");
    for (const verbena::SelectionKey& key : selector.select(deadline)) {
      if (key != listening) {
        served += step(key) ? 0 : 1;
      } else if (std::optional<verbena::SocketChannel> channel = listener.accept()) {
        const auto client = std::make_shared<Client>(Client{.channel = std::move(*channel)});
        client->channel.set_blocking(false);
        selector.add(client->channel, Interest::read, client);
      }
    }
  }
}

void talk_in_lines(verbena::Socket& socket) {
  verbena::SocketIostream stream(socket, patience);
  stream << "line " << 1 << '\n';
  std::string line;
  require(std::getline(stream, line) && line == "LINE 1", "a line comes back");
}

void talk_in_bulk(verbena::Socket& socket) {
  std::string text(50'000, 'x');
  socket.write_all(text, patience).throw_if_failed();
  socket.read_exactly(text, patience).throw_if_failed();
  require(text == std::string(text.size(), 'X'), "all of the text comes back");
}

void finish(verbena::Socket& socket) {
  std::array<std::byte, 1> more{};
  require(socket.read(more, 0s) == verbena::Errc::timed_out, "the server says nothing unasked");
  socket.shutdown(verbena::Shutdown::write);
  require(socket.read(more, patience).is_end_of_stream() && !socket.error(), "the stream ends in good order");
  socket.close().throw_if_failed();
  require(!socket.is_open(), "it is closed");
}

void visit(const verbena::SocketAddress& address) {
  verbena::Socket first = verbena::open_socket(address.family());
  first.set_option(verbena::socket_option::no_delay, true);
  first.set_option(verbena::socket_option::linger, 30s);
  first.connect(address, patience);
  require(first.option(verbena::socket_option::linger) == 30s, "an option reads back");
  require(first.is_connected() && first.remote_address() == address, "it knows its peer");
  require(!first.transport_reason().empty(), "it knows why it got its transport");

  verbena::Socket second = verbena::open_socket();
  second.set_option(verbena::socket_option::keepalive, 30s);
  second.connect({address.host(), address.port()});

  verbena::SocketChannel third = verbena::open_socket_channel(AddressFamily::ipv4);
  third.set_blocking(false);
  third.connect(address.to_string(), patience);
  third.set_blocking(true);
  require(third.finish_connect(patience), "a channel connects in the background");

  std::cout << first.transport() << '\n';
  for (verbena::Socket* socket : std::array<verbena::Socket*, connections>{&third, &first, &second}) {
    talk_in_lines(*socket);
    talk_in_bulk(*socket);
    finish(*socket);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    serve();
  } else {
    visit(verbena::SocketAddress::parse(argv[1]));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
