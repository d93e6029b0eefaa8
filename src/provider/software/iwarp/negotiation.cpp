#include "provider/software/iwarp/negotiation.hpp"

#include <algorithm>

namespace verbena::software::iwarp {
namespace {

constexpr std::uint16_t not_negotiated = EnhancedHeader::not_negotiated;

/// Exactly one kind, as cxgb4 insists. If none is offered, the RFC has the responder propose its own.
ReadyMessages choose_ready_message(const ReadyMessages& offered) noexcept {
  if (offered.write || (!offered.read && !offered.send)) {
    return {.write = true};
  }
  return {.send = !offered.read, .read = offered.read};
}

std::optional<MessageType> ready_message_of(const MpaFrame& reply) noexcept {
  if (!reply.enhanced || !reply.enhanced->peer_to_peer) {
    return std::nullopt;
  }
  const ReadyMessages& ready = reply.enhanced->ready;
  if (ready.write) {
    return MessageType::write;
  }
  if (ready.read) {
    return MessageType::read_request;
  }
  return ready.send ? std::optional(MessageType::send) : std::nullopt;
}

EnhancedHeader answer_enhanced(const EnhancedHeader& asked, const Preferences& preferences) noexcept {
  EnhancedHeader answer{.peer_to_peer = asked.peer_to_peer,
                        .ready = asked.peer_to_peer ? choose_ready_message(asked.ready) : ReadyMessages{},
                        .inbound_reads = std::min(preferences.inbound_reads, max_inbound_reads),
                        .outbound_reads = std::min(preferences.outbound_reads, asked.inbound_reads)};
  if (answer.ready.read) {
    answer.inbound_reads = std::max<std::uint16_t>(answer.inbound_reads, 1);
  }
  if (asked.outbound_reads == not_negotiated) {
    answer.inbound_reads = not_negotiated;
  }
  if (asked.inbound_reads == not_negotiated) {
    answer.outbound_reads = not_negotiated;
  }
  return answer;
}

}  // namespace

MpaFrame make_request(const Preferences& preferences, std::uint8_t revision) {
  MpaFrame request{.sender = Side::initiator,
                   .revision = revision,
                   .crc = preferences.crc,
                   .extension_offered = preferences.extension,
                   .private_data = {preferences.private_data.begin(), preferences.private_data.end()}};
  if (revision == 2) {
    request.enhanced = {.peer_to_peer = true,
                        .ready = {.write = true, .read = preferences.outbound_reads > 0},
                        .inbound_reads = std::min(preferences.inbound_reads, max_inbound_reads),
                        .outbound_reads = std::min(preferences.outbound_reads, max_inbound_reads)};
  }
  return request;
}

MpaFrame make_reply(const MpaFrame& request, const Preferences& preferences) {
  // siw looks only at the Reply's CRC flag, so a wish for it is repeated.
  MpaFrame reply{.sender = Side::responder,
                 .revision = request.revision,
                 .crc = preferences.crc || request.crc,
                 .private_data = {preferences.private_data.begin(), preferences.private_data.end()}};
  if (request.enhanced) {
    reply.enhanced = answer_enhanced(*request.enhanced, preferences);
    reply.extension_accepted =
        preferences.extension && request.extension_offered && reply.enhanced->ready.write;
  }
  return reply;
}

MpaFrame make_rejection(const MpaFrame& request, Bytes private_data) {
  MpaFrame reply = make_reply(request, {.crc = false, .extension = false, .private_data = private_data});
  reply.rejected = true;
  return reply;
}

Fault check_reply(const MpaFrame& request, const MpaFrame& reply) noexcept {
  if (reply.markers || reply.revision > request.revision || (reply.enhanced && !request.enhanced)) {
    return Fault::bad_handshake;
  }
  if (!reply.enhanced) {
    return Fault::none;
  }
  const std::uint16_t demanded = reply.enhanced->outbound_reads;
  if (demanded != not_negotiated && demanded > max_inbound_reads) {
    return Fault::insufficient_read_depth;
  }
  if (reply.enhanced->peer_to_peer &&
      ready_message_of(reply).value_or(MessageType::send) == MessageType::send) {
    return Fault::no_matching_ready_message;
  }
  return Fault::none;
}

Terms settle(Side side, const Preferences& preferences, const MpaFrame& request,
             const MpaFrame& reply) noexcept {
  Terms terms{.crc = request.crc || reply.crc,
              .ready = ready_message_of(reply),
              .outbound_reads = std::min(preferences.outbound_reads, max_inbound_reads)};
  terms.extension = request.extension_offered && reply.extension_accepted && !reply.extension_offered &&
                    terms.ready == MessageType::write;
  if (!request.enhanced || !reply.enhanced) {
    return terms;
  }
  // not_negotiated is above every real depth, so min() passes it over.
  const EnhancedHeader& peer = side == Side::initiator ? *reply.enhanced : *request.enhanced;
  terms.outbound_reads = std::min(terms.outbound_reads, peer.inbound_reads);
  return terms;
}

}  // namespace verbena::software::iwarp
