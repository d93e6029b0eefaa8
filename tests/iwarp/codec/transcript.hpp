#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "provider/software/iwarp/parser.hpp"

namespace verbena::software::iwarp {

/// A segment with its payload.
struct Frame {
  Segment segment{};
  std::vector<std::byte> payload{};

  bool operator==(const Frame&) const = default;
};

/// All that a parser made of a stream.
struct Transcript {
  std::vector<Frame> frames{};
  Fault fault = Fault::none;

  bool operator==(const Transcript&) const = default;
};

inline void append_frame(std::vector<std::byte>& stream, const Frame& frame, bool with_crc) {
  Segment segment = frame.segment;
  segment.payload_size = static_cast<std::uint32_t>(frame.payload.size());
  const std::size_t start = stream.size();
  stream.resize(start + segment.fpdu_size());
  encode_fpdu(segment, frame.payload, with_crc, &stream[start]);
}

/// Parses `stream` as a link would that reads `next_size()` bytes at a time. A read of an odd size goes
/// straight into place where the parser allows that.
inline Transcript transcribe(Bytes stream, bool with_crc, const std::function<std::size_t()>& next_size) {
  Parser parser(with_crc);
  Transcript transcript;
  Frame open;
  const auto keep = [&](Bytes piece) { open.payload.insert(open.payload.end(), piece.begin(), piece.end()); };
  Bytes pending = stream.first(0);
  while (true) {
    const Parser::Step step = parser.next(pending);
    if (step == Parser::Step::whole || step == Parser::Step::begin) {
      open = {.segment = parser.segment()};
    }
    if (step == Parser::Step::whole || step == Parser::Step::payload) {
      keep(parser.payload());
    }
    if (step == Parser::Step::whole || step == Parser::Step::end) {
      transcript.frames.push_back(open);
    }
    if (step == Parser::Step::fault || (step == Parser::Step::need_more && stream.empty())) {
      transcript.fault = parser.fault();
      return transcript;
    }
    if (step == Parser::Step::need_more) {
      const std::size_t size = std::clamp<std::size_t>(next_size(), 1, stream.size());
      const std::size_t direct = size % 2 == 1 ? std::min<std::size_t>(size, parser.placeable()) : 0;
      keep(stream.first(direct));
      parser.skip(direct);
      pending = {pending.data() + direct, pending.size() + size - direct};
      stream = stream.subspan(size);
    }
  }
}

inline Transcript transcribe(Bytes stream, bool with_crc) {
  return transcribe(stream, with_crc, [&] { return stream.size(); });
}

}  // namespace verbena::software::iwarp
