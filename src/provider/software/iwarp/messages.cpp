#include "provider/software/iwarp/messages.hpp"

namespace verbena::software::iwarp {

std::array<std::byte, ReadRequest::size> ReadRequest::encode() const noexcept {
  return pack(sink_key, sink_offset, length, source_key, source_offset);
}

ReadRequest ReadRequest::decode(Bytes payload) noexcept {
  ReadRequest read;
  unpack(payload, read.sink_key, read.sink_offset, read.length, read.source_key, read.source_offset);
  return read;
}

std::array<std::byte, ImmediateData::size> ImmediateData::encode() const noexcept {
  return pack(value, write_length);
}

ImmediateData ImmediateData::decode(Bytes payload) noexcept {
  ImmediateData data;
  unpack(payload, data.value, data.write_length);
  return data;
}

std::uint64_t AtomicRequest::apply(std::uint64_t original) const noexcept {
  if (operation == Operation::fetch_add) {
    // Add with the top bit of each field cleared, so that no carry leaves one; then add the top bits in.
    return ((original & ~operand_mask) + (operand & ~operand_mask)) ^ ((original ^ operand) & operand_mask);
  }
  const bool matches = ((original ^ compare) & compare_mask) == 0;
  return matches ? (original & ~operand_mask) | (operand & operand_mask) : original;
}

std::array<std::byte, AtomicRequest::size> AtomicRequest::encode() const noexcept {
  return pack(static_cast<std::uint32_t>(operation), id, key, offset, operand, operand_mask, compare,
              compare_mask);
}

std::optional<AtomicRequest> AtomicRequest::decode(Bytes payload) noexcept {
  constexpr std::uint32_t operation_mask = 0x0f;
  AtomicRequest atomic;
  std::uint32_t first_word = 0;
  unpack(payload, first_word, atomic.id, atomic.key, atomic.offset, atomic.operand, atomic.operand_mask,
         atomic.compare, atomic.compare_mask);
  atomic.operation = static_cast<Operation>(first_word & operation_mask);
  if (atomic.operation != Operation::fetch_add && atomic.operation != Operation::compare_swap) {
    return std::nullopt;
  }
  return atomic;
}

std::array<std::byte, AtomicResponse::size> AtomicResponse::encode() const noexcept {
  return pack(id, original);
}

AtomicResponse AtomicResponse::decode(Bytes payload) noexcept {
  AtomicResponse response;
  unpack(payload, response.id, response.original);
  return response;
}

}  // namespace verbena::software::iwarp
