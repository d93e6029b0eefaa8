#include <algorithm>

#include "copy/protocol.hpp"
#include "fuzz/fuzz.hpp"
#include "text.hpp"

// A message of `verbena copy`. Whatever decodes stays within the window, and has no second spelling.

namespace verbena::fuzz {

using namespace cli::copy;

std::vector<std::vector<std::byte>> seeds() {
  return {encode(Offer{5ULL << 30U, 0644}),
          encode(Grant{{.address = 4096, .key = 7, .length = window_size}}),
          encode(Chunk{slot_size}),
          encode(Credit{}),
          encode(End{{.bytes = 9, .checksum = 1}}),
          encode(Stored{}),
          encode(Failure{"No space left on device"})};
}

void try_input(std::span<const std::byte> input) {
  try {
    const Message message = decode(input);
    require(std::ranges::equal(encode(message), input));
    if (const auto* grant = std::get_if<Grant>(&message)) {
      require(grant->window.length == window_size);
    }
    const Chunk chunk = expect<Chunk>(message);
    require(chunk.length > 0 && chunk.length <= slot_size);
  } catch (const PeerFailure& failure) {
    require(cli::printable(failure.what()).find_first_of("\n\r\033") == std::string::npos);
  } catch (const cli::ProtocolError& refusal) {
    require(*refusal.what() != '\0');
  }
}

}  // namespace verbena::fuzz
