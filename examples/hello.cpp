// The smallest whole program: one message from a client to a server, both in this process.

#include <iostream>
#include <string_view>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

int main() try {
  constexpr std::string_view greeting = "hello, verbena";
  verbena::EndpointGroup group;
  const verbena::Buffer inbox = group.allocate(64);

  // A message needs a receive that waits for it, so post one before the connection is up.
  const auto listener = group.create_server_endpoint();
  listener->bind("127.0.0.1:0", {.set_up = [inbox](verbena::Endpoint& endpoint) {
                   endpoint.post_receive(verbena::receive(inbox)).throw_if_failed();
                 }});

  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), 10s);
  client->post_send(verbena::send_inline(std::as_bytes(std::span(greeting))).signaled()).throw_if_failed();

  const auto server = listener->accept(10s);
  const verbena::WorkCompletion arrival = server->wait_for_completion(10s).throw_if_failed();
  const std::string_view text(inbox.as<char>().data(), arrival.length());
  std::cout << "received \"" << text << "\" over " << server->transport() << '\n';
  return text == greeting ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
