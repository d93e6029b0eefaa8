#include "fuzz/fuzz.hpp"
#include "provider/software/datagram/datagram_queue_pair.hpp"
#include "provider/software/software.hpp"

// What one port says to another: a call's private data, and a datagram, which is also placed.

namespace verbena::fuzz {

using namespace software;

constexpr std::uint32_t capacity = 100;

std::vector<std::vector<std::byte>> seeds() {
  const auto call = Call{.caller = {.number = 4097, .host = {0x7f000001}}, .callee = 8193}.encode();
  std::vector<std::byte> datagram(DatagramHeader::size + 20);
  DatagramHeader{.source = 4097, .flags = DatagramHeader::is_global}.encode(datagram.data());
  return {{call.begin(), call.end()}, datagram};
}

void place(const DatagramHeader& header, std::span<const std::byte> payload) {
  std::vector<std::byte> memory(capacity);
  const auto domain = device()->create_protection_domain();
  const auto region = domain->register_memory(memory, Access::local_write);
  const auto queue = device()->create_completion_queue({.capacity = 1});
  DatagramQueuePair receiver({.domain = domain,
                              .send_completions = queue,
                              .receive_completions = queue,
                              .limits = {.sends = 1, .receives = 1, .receive_elements = 1}},
                             1, {});
  detail::Sge element{reinterpret_cast<std::uintptr_t>(memory.data()), capacity, region->keys().local};
  const detail::ReceiveWr request{.id = 0, .next = nullptr, .elements = &element, .element_count = 1};
  require(static_cast<bool>(receiver.post_receives(&request)));
  receiver.start();
  receiver.deliver({}, header, payload);
  WorkCompletion completion;
  require(queue->poll({&completion, 1}).count() == (header.key == 0 ? 1U : 0U));
  require(completion.is_success() ==
          (header.key == 0 && payload.size() + DatagramQueuePair::routing_header_size <= capacity));
}

void try_input(std::span<const std::byte> input) {
  if (const std::optional<Call> call = Call::decode(input)) {
    require(std::ranges::equal(call->encode(), input));
  }
  if (const std::optional<DatagramHeader> header = DatagramHeader::decode(input)) {
    std::array<std::byte, DatagramHeader::size> again{};
    header->encode(again.data());
    require(std::ranges::equal(again, input.first(again.size())));
    place(*header, input.subspan(again.size()));
  }
}

}  // namespace verbena::fuzz
