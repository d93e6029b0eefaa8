#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/copy.hpp"
#include "provider/software/iwarp/segment.hpp"

namespace verbena::software::iwarp {

/// Cuts a byte stream into checked segments, with the same result however the stream is split.
///
/// It owns no buffer. A short segment is reported only when it is whole and its CRC is good, so the caller
/// keeps what next() leaves and offers it again with more. Without CRC a long one is streamed: its header is
/// reported at once, and the caller may then move the payload from the socket straight into place.
class Parser {
 public:
  /// The longest payload that is never streamed. Up to here a copy costs less than another system call.
  static constexpr std::uint32_t max_gathered_payload = 8192;

  enum class Step : std::uint8_t {
    need_more,  // Nothing was taken.
    whole,      // segment(), with all of its payload().
    begin,      // segment(), whose payload is streamed.
    payload,    // The next piece of that, in payload().
    end,        // The streamed segment is whole.
    fault,      // See fault(). Nothing follows.
  };

  explicit Parser(bool with_crc) noexcept : with_crc_(with_crc) {}

  /// Takes bytes off the front of `input`.
  Step next(Bytes& input) noexcept;

  /// How much of a streamed payload may go straight into place. The last word comes from next(), in one
  /// piece.
  [[nodiscard]] std::uint32_t placeable() const noexcept {
    return payload_left_ - std::min<std::uint32_t>(payload_left_, base::word_size);
  }
  /// After Step::need_more: how many bytes the current FPDU has yet to give up, or 0 if that is not known.
  [[nodiscard]] std::size_t fpdu_left() const noexcept {
    if (streaming_) {
      return payload_left_ + trailer_size(segment_.payload_size);
    }
    return header_is_sound_ ? segment_.fpdu_size() : 0;
  }
  /// Accounts for the next bytes of a streamed payload, which went into place without passing next().
  void skip(std::size_t size) noexcept { payload_left_ -= static_cast<std::uint32_t>(size); }

  [[nodiscard]] const Segment& segment() const noexcept { return segment_; }
  /// A part of the last input.
  [[nodiscard]] Bytes payload() const noexcept { return payload_; }
  [[nodiscard]] Fault fault() const noexcept { return fault_; }
  /// The segment that fault() is about, if its header made sense.
  [[nodiscard]] std::optional<Segment> culprit() const noexcept;
  /// Whether the stream may end after the bytes that were taken.
  [[nodiscard]] bool is_between_messages() const noexcept {
    return !streaming_ && !unfinished_send_ && !unfinished_tagged_;
  }

 private:
  Step next_segment(Bytes& input) noexcept;
  Step continue_stream(Bytes& input) noexcept;
  [[nodiscard]] bool is_streamed(const Segment& segment) const noexcept;
  Fault advance_sequence() noexcept;
  Step fail(Fault fault) noexcept;

  bool with_crc_;
  bool streaming_ = false;
  bool header_is_sound_ = false;
  bool unfinished_tagged_ = false;
  Fault fault_ = Fault::none;
  Segment segment_;
  Bytes payload_;
  std::uint32_t payload_left_ = 0;
  std::array<std::uint32_t, queue_count> sequences_{1, 1, 1, 1};
  std::optional<MessageType> unfinished_send_;
  std::uint64_t send_offset_ = 0;
};

}  // namespace verbena::software::iwarp
