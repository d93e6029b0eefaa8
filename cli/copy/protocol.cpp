#include "copy/protocol.hpp"

#include <isa-l/crc64.h>

namespace verbena::cli::copy {
namespace {

void write_fields(WireWriter& writer, const Offer& offer) {
  writer.number(offer.expected_size);
  if (offer.mode) {
    writer.number(*offer.mode).text(offer.name.size() <= max_name_size ? offer.name : "");
  }
}
void write_fields(WireWriter& writer, const Grant& grant) { writer.bytes(grant.window.encode()); }
void write_fields(WireWriter& writer, const Chunk& chunk) { writer.number(chunk.length); }
void write_fields(WireWriter& /*writer*/, const Credit& /*credit*/) {}
void write_fields(WireWriter& writer, const End& end) {
  writer.number(end.tally.bytes).number(end.tally.checksum);
}
void write_fields(WireWriter& /*writer*/, const Stored& /*stored*/) {}
void write_fields(WireWriter& /*writer*/, const Heartbeat& /*heartbeat*/) {}
void write_fields(WireWriter& writer, const Failure& failure) {
  writer.text(failure.cause.substr(0, max_failure_size));
}

Offer read_offer(WireReader& reader) {
  Offer offer{reader.number<std::uint64_t>()};
  if (reader.remaining() > 0) {
    offer.mode = reader.number<std::uint16_t>();
    offer.name = reader.text(std::min(reader.remaining(), max_name_size));
  }
  return offer;
}

Grant read_grant(WireReader& reader) {
  const RemoteBuffer window = RemoteBuffer::decode(reader.bytes(RemoteBuffer::encoded_size));
  if (window.length != window_size) {
    throw ProtocolError("the peer granted a window of the wrong size");
  }
  return {window};
}

Chunk read_chunk(WireReader& reader) {
  const auto length = reader.number<std::uint32_t>();
  if (length == 0 || length > slot_size) {
    throw ProtocolError("the peer announced a chunk that does not fit its slot");
  }
  return {length};
}

Message read_message(WireReader& reader) {
  switch (reader.number<std::uint8_t>()) {
    case 0:
      return read_offer(reader);
    case 1:
      return read_grant(reader);
    case 2:
      return read_chunk(reader);
    case 3:
      return Credit{};
    case 4:
      return End{{.bytes = reader.number<std::uint64_t>(), .checksum = reader.number<std::uint64_t>()}};
    case 5:
      return Stored{};
    case 6:
      return Failure{std::string(reader.text(std::min(reader.remaining(), max_failure_size)))};
    case 7:
      return Heartbeat{};
    default:
      throw ProtocolError("the peer sent a message of an unknown kind");
  }
}

}  // namespace

void Tally::add(std::span<const std::byte> data) {
  bytes += data.size();
  checksum = crc64_ecma_refl(checksum, reinterpret_cast<const unsigned char*>(data.data()), data.size());
}

std::vector<std::byte> encode(const Message& message) {
  WireWriter writer;
  writer.number(static_cast<std::uint8_t>(message.index()));
  std::visit([&writer](const auto& content) { write_fields(writer, content); }, message);
  return writer.finish();
}

Message decode(std::span<const std::byte> bytes) {
  WireReader reader(bytes);
  Message message = read_message(reader);
  reader.expect_end();
  return message;
}

}  // namespace verbena::cli::copy
