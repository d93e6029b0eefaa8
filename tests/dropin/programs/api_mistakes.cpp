// Mistakes on the C++ API for `verbena run --check`, each with a correct twin.
//
//   api_mistakes wrong|right reused|unmapped

#include <sys/mman.h>

#include <string_view>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

int main(int count, char** arguments) {
  if (count != 3) {
    return 2;
  }
  constexpr std::size_t size = 4096;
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
  const bool is_wrong = std::string_view(arguments[1]) == "wrong";
  if (!is_wrong) {
    client->wait_for_completion(60s).throw_if_failed();
  }
  if (std::string_view(arguments[2]) == "reused") {
    memory[0] = std::byte{1};
  } else {
    ::munmap(memory, size);
  }
  if (is_wrong) {
    static_cast<void>(client->wait_for_completion(60s));
  }
}
