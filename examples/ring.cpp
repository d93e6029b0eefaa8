// A ring that its receiver polls in memory, as in FaRM. Each side learns of the other's progress by spinning
// on the last word of a write, which lands last. Usage: ring serve ADDRESS, and then in another process: ring
// send ADDRESS

#include <array>
#include <atomic>
#include <iostream>
#include <string>
#include <string_view>
#include <thread>
#include <verbena/verbena.hpp>

using namespace std::chrono_literals;

namespace {

constexpr std::uint64_t slots = 16;
constexpr std::uint64_t messages = 1000;

struct Slot {
  std::array<char, 120> text;
  std::uint64_t number;  // From 1.
};

// Both sides have one. The sender writes to the receiver's slots, and the receiver to the sender's count.
struct Ring {
  std::array<Slot, slots> slot;
  std::uint64_t consumed;
};

void await(const verbena::Endpoint& peer, std::uint64_t& word, std::uint64_t least) {
  for (bool is_up = true; std::atomic_ref(word).load(std::memory_order_acquire) < least;
       is_up = peer.is_connected()) {
    if (!is_up) {
      throw std::runtime_error("the peer has gone");
    }
    std::this_thread::yield();
  }
}

// Writes a part of this side's ring to the same place in the peer's.
template <typename Part>
void publish(verbena::Endpoint& peer, const verbena::Buffer& memory, const Part& part) {
  const auto offset = static_cast<std::size_t>(reinterpret_cast<const std::byte*>(&part) - memory.data());
  const auto theirs = verbena::RemoteBuffer::decode(peer.peer_private_data().bytes());
  peer.post_send(
          verbena::write(memory.slice(offset, sizeof part), theirs.slice(offset, sizeof part)).signaled())
      .throw_if_failed();
  peer.wait_for_completion(10s).throw_if_failed();
}

std::string text_of(std::uint64_t number) { return "message " + std::to_string(number); }

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "send") {
    throw std::invalid_argument("usage: ring serve|send ADDRESS");
  }
  verbena::EndpointGroup group;
  const verbena::Buffer memory =
      group.allocate(sizeof(Ring), {.access = verbena::Access::local_write | verbena::Access::remote_write});
  Ring& ring = memory.as<Ring>().front();
  const auto introduce = [memory](verbena::Endpoint& peer) {
    peer.set_private_data(peer.remote(memory).encode());
  };

  if (role == "send") {
    const auto receiver = group.create_endpoint();
    receiver->connect(argv[2], 10s, {.set_up = introduce});
    for (std::uint64_t number = 1; number <= messages; ++number) {
      await(*receiver, ring.consumed, number > slots ? number - slots : 0);
      Slot& slot = ring.slot.at(number % slots);
      slot = {.text = {}, .number = number};
      text_of(number).copy(slot.text.data(), slot.text.size() - 1);
      publish(*receiver, memory, slot);
    }
    await(*receiver, ring.consumed, messages);
    std::cout << "sent " << messages << " messages over " << receiver->transport() << '\n';
    return 0;
  }

  const auto listener = group.create_server_endpoint();
  listener->bind(argv[2], {.set_up = introduce});
  std::cout << "listening on " << listener->local_address() << '\n' << std::flush;
  const auto sender = listener->accept(60s);
  for (std::uint64_t number = 1; number <= messages; ++number) {
    Slot& slot = ring.slot.at(number % slots);
    await(*sender, slot.number, number);
    if (slot.text.data() != text_of(number)) {
      throw std::runtime_error("a message was not whole");
    }
    if (ring.consumed = number; number % (slots / 2) == 0) {
      publish(*sender, memory, ring.consumed);
    }
  }
  std::cout << "received " << messages << " messages\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
