// A block store. A request is a message that names the client's buffer, and the server moves the data with a
// read or write on the same channel. So no client ever holds a key to the server's memory.
// Usage: block_store serve :7471, and then block_store use HOST:7471

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;
using verbena::Access;

namespace {

constexpr std::size_t block_size = 64 << 10;
constexpr std::size_t block_count = 256;

// Only bytes, so that it is the same on every machine.
struct Request {
  std::uint8_t is_put = 0;
  std::uint8_t block = 0;
  std::array<std::byte, verbena::RemoteBuffer::encoded_size> buffer{};
};

// The server's end of one connection. A client has one request under way at a time.
class Session : public verbena::ActiveMessageChannel {
 public:
  explicit Session(verbena::Buffer disk) : disk_(std::move(disk)) {}

 private:
  void on_message(verbena::Message message) override {
    Request request;
    if (message.size() != sizeof request) {
      close_with_error(verbena::Error(verbena::Errc::protocol_error, "parse a request"));
      return;
    }
    std::memcpy(&request, message.bytes().data(), sizeof request);
    const verbena::Slice block = disk_.slice(request.block * block_size, block_size);
    const auto buffer = verbena::RemoteBuffer::decode(request.buffer);

    // The answer follows the transfer, and so arrives only when that is over.
    if (!try_post(request.is_put != 0 ? verbena::read(block, buffer) : verbena::write(block, buffer)) ||
        !try_send("done")) {
      close_with_error(verbena::Error(verbena::Errc::protocol_error, "serve a request"));
    }
  }

  verbena::Buffer disk_;
};

void serve(const verbena::Address& address) {
  verbena::Buffer disk;
  verbena::ActiveEndpointGroup group([&disk] { return std::make_shared<Session>(disk); });
  // On iWARP adapters, the answer to a read arrives as a write.
  disk = group.allocate(block_count * block_size, {.access = Access::local_write | Access::remote_write});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(address);
  std::cout << "listening on " << listener->local_address() << '\n' << std::flush;
  ::pause();
}

void use(const verbena::Address& address) {
  verbena::EndpointGroup<verbena::MessageChannel> group;
  const auto server = group.create_endpoint();
  server->connect(address, 10s);
  const verbena::Buffer buffer = group.allocate(
      block_size, {.access = Access::local_write | Access::remote_read | Access::remote_write});
  const auto transfer = [&](bool is_put, std::uint8_t block) {
    const Request request{.is_put = is_put, .block = block, .buffer = server->remote(buffer).encode()};
    server->send(std::as_bytes(std::span(&request, 1)), 10s).throw_if_failed();
    server->receive(10s).throw_if_failed();
  };

  constexpr std::uint8_t blocks = 10;
  for (std::uint8_t block = 0; block < blocks; ++block) {
    std::ranges::fill(buffer.bytes(), std::byte{block});
    transfer(true, block);
  }
  for (std::uint8_t block = 0; block < blocks; ++block) {
    transfer(false, block);
    if (std::ranges::count(buffer.bytes(), std::byte{block}) != block_size) {
      throw std::runtime_error("a block came back changed");
    }
  }
  std::cout << "stored and fetched " << int{blocks} << " blocks over " << server->transport() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "use") {
    throw std::invalid_argument("usage: block_store serve|use ADDRESS");
  }
  role == "serve" ? serve(argv[2]) : use(argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
