// Mistakes on the C++ API for `verbena run --check`, each with a correct twin.
//
//   api_mistakes wrong|right reused|unmapped|leaked

#include <sys/mman.h>

#include <string_view>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::size_t size = 4096;

void touch_source(bool is_wrong, bool unmaps) {
  verbena::EndpointGroup group;
  const verbena::Buffer inbox = group.allocate(size);
  const auto listener = group.create_server_endpoint();
  listener->bind("127.0.0.1:0", {.set_up = [inbox](verbena::Endpoint& endpoint) {
                   endpoint.post_receive(verbena::receive(inbox)).throw_if_failed();
                 }});
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), 60s);
  const auto server = listener->accept(60s);

  auto* const memory = static_cast<std::byte*>(
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const verbena::Buffer region = group.register_memory(std::span(memory, size));
  client->post_send(verbena::send(region).signaled()).throw_if_failed();
  if (!is_wrong) {
    client->wait_for_completion(60s).throw_if_failed();
  }
  if (unmaps) {
    ::munmap(memory, size);
  } else {
    memory[0] = std::byte{1};
  }
  if (is_wrong) {
    static_cast<void>(client->wait_for_completion(60s));
  }
}

// What the library keeps for a socket that stays open, or for a channel that it is closing, is no leak.
void leak_beside_sockets(bool is_wrong) {
  verbena::ServerSocket socket_listener = verbena::open_server_socket();
  socket_listener.bind("127.0.0.1:0");
  static auto* const socket = new verbena::Socket(verbena::open_socket());
  socket->connect(socket_listener.local_address(), 60s);
  socket->write_all("unread", 60s).throw_if_failed();
  static auto* const accepted = new verbena::Socket(socket_listener.accept(60s));
  accepted->write_all("unread", 60s).throw_if_failed();

  verbena::EndpointGroup<verbena::MessageChannel> group;
  const auto listener = group.create_server_endpoint();
  listener->bind("127.0.0.1:0");
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), 60s);
  const auto server = listener->accept(60s);
  client->send("unread", 60s).throw_if_failed();

  static auto* const buffer = new verbena::Buffer(group.allocate(size));
  if (!is_wrong) {
    delete buffer;
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    return 2;
  }
  const bool is_wrong = std::string_view(arguments[1]) == "wrong";
  if (const std::string_view name = arguments[2]; name == "leaked") {
    leak_beside_sockets(is_wrong);
  } else {
    touch_source(is_wrong, name == "unmapped");
  }
}
