#include "fuzz/fuzz.hpp"
#include "provider/software/device.hpp"

// What a device takes from other hosts: a call's private data, and a session's messages. A datagram is also
// placed.

namespace verbena::fuzz {

using namespace software;

constexpr std::uint32_t capacity = 100;

std::vector<std::byte> bytes_of(const Message& message) {
  Encoded encoded;
  encode(message, encoded);
  const auto bytes = std::as_bytes(std::span(encoded.data(), encoded.size()));
  return {bytes.begin(), bytes.end()};
}

std::vector<std::vector<std::byte>> seeds() {
  return {LinkCall{.caller = {.number = 4097}, .callee = 8193}.encode().bytes(),
          bytes_of(message::Datagram{.envelope = {.source = 4097, .is_global = true},
                                     .payload = std::vector<std::byte>(20)}),
          bytes_of(message::Management{.proposal = {.parameters = {.private_data = "hello"}}})};
}

void place(const message::Datagram& datagram) {
  static const Seams seams;
  static const auto device = software::Device::create({.name = "fuzz"}, seams);
  std::vector<std::byte> memory(capacity);
  const auto domain = device->create_protection_domain();
  const auto region = domain->register_memory(memory, Access::local_write);
  const auto queue = device->create_completion_queue({.capacity = 1});
  const auto lock = device->lock();
  const auto receiver = device->port().create_datagram_queue_pair(
      {.domain = domain,
       .send_completions = queue,
       .receive_completions = queue,
       .limits = {.sends = 1, .receives = 1, .receive_elements = 1}},
      {});
  detail::Sge element{reinterpret_cast<std::uintptr_t>(memory.data()), capacity, region->keys().local};
  const detail::ReceiveWr request{.id = 0, .next = nullptr, .elements = &element, .element_count = 1};
  require(static_cast<bool>(receiver->post_receives(&request)));
  receiver->start(largest_datagram);
  receiver->take_datagram(datagram);
  WorkCompletion completion;
  const bool is_taken = datagram.key == 0 && datagram.payload.size() <= largest_datagram;
  require(queue->poll({&completion, 1}).count() == (is_taken ? 1U : 0U));
  require(completion.is_success() ==
          (is_taken && datagram.payload.size() + Inlets::routing_header_size <= capacity));
  receiver->reset();
  device->port().withdraw(receiver->number());
}

void try_input(std::span<const std::byte> input) {
  if (const std::optional<LinkCall> call = LinkCall::decode(input)) {
    require(std::ranges::equal(call->encode().bytes(), input));
  }
  require(!LinkRefusal::decode(input).explain().empty());
  std::optional<Message> message;
  try {
    message = decode(input);
  } catch (const Error& error) {
    require(error.code() == Errc::protocol_error);
  }
  if (message) {
    const std::vector<std::byte> once = bytes_of(*message);
    std::span<const std::byte> again = once;
    require(bytes_of(decode(again).value()) == once && again.empty());
  }
  if (const auto* datagram = message ? std::get_if<message::Datagram>(&*message) : nullptr) {
    place(*datagram);
  }
}

}  // namespace verbena::fuzz
