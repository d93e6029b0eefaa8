// One-sided read and write: the client works on the server's memory, and the server's code takes no part.
// Usage: read_write [LOCAL_HOST]

#include <algorithm>
#include <iostream>
#include <string_view>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;
using verbena::Access;

int main(int argc, char** argv) try {
  constexpr std::string_view text = "written and read back";
  constexpr std::size_t place = 1000;

  // The server opens its memory to peers, and tells each one where it is as it accepts.
  verbena::EndpointGroup server_group;
  const verbena::Buffer board = server_group.allocate(
      4096, {.access = Access::local_write | Access::remote_write | Access::remote_read});
  const auto listener = server_group.create_server_endpoint();
  listener->bind({argc > 1 ? argv[1] : "127.0.0.1", 0}, {.set_up = [board](verbena::Endpoint& endpoint) {
                   endpoint.set_private_data(endpoint.remote(board).encode());
                 }});

  verbena::EndpointGroup client_group;
  const auto client = client_group.create_endpoint();
  client->connect(listener->local_address(), 10s);
  std::cout << "connected over " << client->transport() << '\n';
  const auto remote = verbena::RemoteBuffer::decode(client->peer_private_data().bytes());

  // On iWARP adapters, the answer to a read arrives as a write.
  const Access rights = client->capabilities().read_needs_remote_write ? Access::remote_write : Access::none;
  const verbena::Buffer source = client_group.allocate(text.size());
  const verbena::Buffer copy = client_group.allocate(text.size(), {.access = Access::local_write | rights});
  std::ranges::copy(text, source.as<char>().begin());

  // Requests run in order, so the read sees the write, and its completion vouches for both.
  const verbena::RemoteBuffer target = remote.slice(place, text.size());
  client->post_send({verbena::write(source, target), verbena::read(copy, target).signaled()})
      .throw_if_failed();
  client->wait_for_completion(10s).throw_if_failed();

  const std::string_view found(copy.as<char>().data(), text.size());
  std::cout << "the server's memory holds \"" << found << "\"\n";
  return found == text ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
