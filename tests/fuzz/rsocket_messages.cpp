// Plays an rsocket peer that may send anything. Whatever the protocol accepts must fit the buffers that were
// offered, and must come out of reads whole and in order.

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "fuzz/fuzz.hpp"
#include "sockets/protocol.hpp"
#include "verbena/base/error.hpp"

namespace verbena::fuzz {
namespace {

using namespace sockets;

constexpr Greeting usual_peer{
    .extended = true, .credits = 16, .table = {8, 1, 2}, .first_buffer = {64, 1, 128}};

Area area_of(std::vector<std::byte>& memory) {
  return {.data = memory.data(), .size = static_cast<std::uint32_t>(memory.size())};
}

class Connection {
 public:
  Connection(const Greeting& peer, std::uint16_t credits, bool receiver_waits)
      : protocol_(area_of(small_ring_), credits), credits_left_(credits) {
    protocol_.start(peer, table_, receiver_waits);
    offered_.push_back(protocol_.incoming.first_buffer());
  }

  /// Returns false once the peer has been caught.
  bool step(FuzzedDataProvider& input) {
    switch (input.ConsumeIntegralInRange(0, 7)) {
      case 0:
        return deliver({input.ConsumeIntegral<std::uint32_t>()});
      case 1:
        return deliver(Message::of(Operation::data, input.ConsumeIntegral<std::uint8_t>()));
      case 2:
        return deliver(Message::of(Control::release));
      case 3:
        input.ConsumeData(&table_.at(input.ConsumeBool() ? 1 : 0), sizeof(Slot));
        return deliver(Message::of(Operation::grant, input.ConsumeIntegral<std::uint16_t>()));
      case 4:
        read(input.ConsumeIntegral<std::uint8_t>());
        return true;
      case 5:
        write(input.ConsumeIntegral<std::uint32_t>());
        return true;
      case 6:
        resize();
        return true;
      default:
        grant();
        return true;
    }
  }

 private:
  bool deliver(Message message) {
    if (protocol_.on_message(message) != nullptr) {
      return false;
    }
    if (message.operation() == Operation::data) {
      require(credits_left_-- > 0 && !offered_.empty() && message.value() <= offered_.front().length);
      Slot& slot = offered_.front();
      std::generate_n(reinterpret_cast<std::byte*>(slot.address), message.value(),
                      [&] { return byte_at(arrived_++); });
      slot.address += message.value();
      slot.length -= message.value();
    } else if (message.word == Message::of(Control::release).word && protocol_.peer().extended) {
      require(!offered_.empty());
      offered_.front().length = 0;
    }
    if (!offered_.empty() && offered_.front().length == 0) {
      offered_.pop_front();
    }
    return true;
  }

  void read(std::size_t most) {
    ReceiveWindow& window = protocol_.incoming;
    require(window.unread() == arrived_ - read_);
    if (window.unread() != 0) {
      require(!window.front().empty());
      const auto bytes = window.front().first(std::min(most, window.front().size()));
      require(std::ranges::all_of(bytes, [&](std::byte byte) { return byte == byte_at(read_++); }));
      window.consume(bytes.size());
    }
  }

  void write(std::uint32_t most) {
    SendWindow& window = *protocol_.outgoing;
    if (most == 0) {
      window.release_if_larger(64);
    } else if (window.room() != 0) {
      require(!window.take(std::min(most, window.room())).wraps());
    }
  }

  void resize() {
    ReceiveWindow& window = protocol_.incoming;
    if (window.wants_large_ring()) {
      large_ring_ = std::vector<std::byte>(401);
      window.add_large_ring(area_of(large_ring_), area_of(large_ring_).size / 2);
    } else if (!window.uses_large_ring()) {
      window.remove_large_ring();
      large_ring_ = std::vector<std::byte>();
    }
  }

  void grant() {
    ReceiveWindow& window = protocol_.incoming;
    while (window.is_grant_due()) {
      credits_left_ = window.credits();
      if (const auto slot = window.next_grant().slot) {
        offered_.push_back(*slot);
      }
    }
    require(offered_.size() <= slot_count);
    require(window.unread() != 0 || (!offered_.empty() && credits_left_ > 0));  // Or both sides would wait.
  }

  static std::byte byte_at(std::size_t position) { return static_cast<std::byte>(position % 251); }

  std::vector<std::byte> small_ring_ = std::vector<std::byte>(64);
  std::vector<std::byte> large_ring_;
  SlotTable table_{};
  Protocol protocol_;
  std::deque<Slot> offered_;
  int credits_left_;
  std::size_t arrived_ = 0;
  std::size_t read_ = 0;
};

}  // namespace

// Numbers are taken from the end of an input, and bytes from its start.
std::vector<std::vector<std::byte>> seeds() {
  const auto greeting = usual_peer.encode();
  std::vector<std::byte> greeted(greeting.begin(), greeting.end());
  greeted.insert(greeted.end(), {std::byte{Greeting::encoded_size}, std::byte{1}});
  return {greeted, std::vector(64, std::byte{1})};
}

void try_input(std::span<const std::byte> input) {
  FuzzedDataProvider choices(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  Greeting peer = usual_peer;
  if (choices.ConsumeBool()) {
    try {
      peer = Greeting::decode(choices.ConsumeBytes<std::byte>(choices.ConsumeIntegralInRange(0U, 56U)));
    } catch (const Error&) {
      return;
    }
    require(Greeting::decode(peer.encode()) == peer);
  }
  const bool receiver_waits = choices.ConsumeBool();
  Connection connection(peer, choices.ConsumeIntegralInRange<std::uint16_t>(1, 40), receiver_waits);
  while (choices.remaining_bytes() != 0 && connection.step(choices)) {
  }
}

}  // namespace verbena::fuzz
