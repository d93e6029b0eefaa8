#include "fuzz/fuzz.hpp"
#include "provider/software/iwarp/negotiation.hpp"

// An MPA Request or Reply, and the negotiation that follows from it.

namespace verbena::fuzz {

using namespace software::iwarp;

constexpr Preferences preferences{.inbound_reads = 16, .outbound_reads = 16};

std::vector<std::vector<std::byte>> seeds() {
  const std::vector<std::byte> data(40, std::byte{'x'});
  std::vector<std::vector<std::byte>> all;
  for (const MpaFrame& request : {make_request(preferences, 1), make_request({.private_data = data}, 2)}) {
    all.insert(all.end(), {request.encode(), make_reply(request, preferences).encode(),
                           make_rejection(request, data).encode()});
  }
  return all;
}

void try_input(Bytes input) {
  if (const MpaParse parse = parse_mpa_frame(Side::initiator, input); parse.frame) {
    const MpaFrame& request = *parse.frame;
    require(parse.size <= input.size() &&
            parse_mpa_frame(Side::initiator, request.encode()).frame == request);
    const MpaFrame reply = make_reply(request, preferences);
    require(parse_mpa_frame(Side::responder, reply.encode()).frame == reply);
    require(settle(Side::responder, preferences, request, reply).outbound_reads <=
            preferences.outbound_reads);
  }
  if (const MpaParse parse = parse_mpa_frame(Side::responder, input); parse.frame) {
    const MpaFrame request = make_request(preferences, 2);
    if (check_reply(request, *parse.frame) == Fault::none) {
      const Terms terms = settle(Side::initiator, preferences, request, *parse.frame);
      require(terms.crc && terms.ready != MessageType::send &&
              terms.outbound_reads <= preferences.outbound_reads);
    }
  }
}

}  // namespace verbena::fuzz
