#include "provider/software/iwarp/parser.hpp"

#include <algorithm>
#include <limits>

namespace verbena::software::iwarp {
namespace {

/// The length field and the two control bytes.
constexpr std::size_t preamble_size = 4;

bool ends_in_crc(Bytes fpdu) noexcept {
  return Crc().add(fpdu.first(fpdu.size() - crc_size)).value() ==
         load<std::uint32_t, std::endian::little>(fpdu.last(crc_size).data());
}

Bytes take_front(Bytes& input, std::size_t size) noexcept {
  const Bytes front = input.first(size);
  input = input.subspan(size);
  return front;
}

}  // namespace

Parser::Step Parser::next(Bytes& input) noexcept {
  if (fault_ != Fault::none) [[unlikely]] {
    return Step::fault;
  }
  return streaming_ ? continue_stream(input) : next_segment(input);
}

std::optional<Segment> Parser::culprit() const noexcept {
  return header_is_sound_ && fault_ != Fault::bad_crc ? std::optional(segment_) : std::nullopt;
}

Parser::Step Parser::next_segment(Bytes& input) noexcept {
  if (input.size() < untagged_header_size &&
      (input.size() < preamble_size || input.size() < announced_header_size(input.data()))) {
    header_is_sound_ = false;
    return Step::need_more;
  }
  const Fault header_fault = decode_header(input.data(), segment_);
  header_is_sound_ = header_fault == Fault::none;
  if (!header_is_sound_) {
    return fail(header_fault);
  }

  const std::size_t header = header_size(segment_.type);
  streaming_ = is_streamed(segment_);
  if (streaming_) {
    take_front(input, header);
    payload_left_ = segment_.payload_size;
  } else {
    if (input.size() < segment_.fpdu_size()) {
      return Step::need_more;
    }
    const Bytes fpdu = take_front(input, segment_.fpdu_size());
    if (with_crc_ && !ends_in_crc(fpdu)) {
      return fail(Fault::bad_crc);
    }
    payload_ = fpdu.subspan(header, segment_.payload_size);
  }
  if (const Fault fault = advance_sequence(); fault != Fault::none) {
    return fail(fault);
  }
  return streaming_ ? Step::begin : Step::whole;
}

Parser::Step Parser::continue_stream(Bytes& input) noexcept {
  if (payload_left_ > 0) {
    const std::size_t size =
        input.size() >= payload_left_ ? payload_left_ : std::min<std::size_t>(input.size(), placeable());
    if (size == 0) {
      return Step::need_more;
    }
    payload_ = take_front(input, size);
    skip(size);
    return Step::payload;
  }
  const std::size_t size = trailer_size(segment_.payload_size);
  if (input.size() < size) {
    return Step::need_more;
  }
  take_front(input, size);
  streaming_ = false;
  return Step::end;
}

bool Parser::is_streamed(const Segment& segment) const noexcept {
  // A CRC cannot be taken where the payload lands. Another request or the application may change that memory
  // meanwhile, and a sound frame would look corrupt.
  return !with_crc_ && segment.payload_size > max_gathered_payload &&
         (is_send(segment.type) || is_tagged(segment.type));
}

Fault Parser::advance_sequence() noexcept {
  if (is_tagged(segment_.type)) {
    unfinished_tagged_ = !segment_.last;
    return Fault::none;
  }
  const Queue queue = queue_of(segment_.type);
  if (queue == Queue::terminates) {
    return Fault::none;  // Whatever its numbers, the peer's reason is worth more than ours.
  }
  std::uint32_t& expected = sequences_[static_cast<std::size_t>(queue)];
  if (segment_.sequence != expected) {
    return Fault::bad_sequence_number;
  }
  if (segment_.offset != (queue == Queue::sends ? send_offset_ : 0)) {
    return Fault::bad_message_offset;
  }
  if (queue == Queue::sends) {
    if (unfinished_send_.value_or(segment_.type) != segment_.type) {
      return Fault::bad_opcode;
    }
    const std::uint64_t end = send_offset_ + segment_.payload_size;
    if (end > std::numeric_limits<std::uint32_t>::max()) {
      return Fault::message_too_long;
    }
    send_offset_ = segment_.last ? 0 : end;
    unfinished_send_ = segment_.last ? std::nullopt : std::optional(segment_.type);
  }
  expected += segment_.last ? 1 : 0;
  return Fault::none;
}

Parser::Step Parser::fail(Fault fault) noexcept {
  fault_ = fault;
  return Step::fault;
}

}  // namespace verbena::software::iwarp
