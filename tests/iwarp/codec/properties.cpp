#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "support/patterns.hpp"
#include "transcript.hpp"

// RapidCheck prints its seed; RC_PARAMS="seed=N" replays it.

namespace verbena::software::iwarp {
namespace {

std::uint64_t any_word() { return *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()); }
std::uint32_t any_half() { return static_cast<std::uint32_t>(any_word()); }
std::size_t below(std::size_t limit) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, limit));
}
bool any_flag() { return below(2) == 1; }

std::size_t any_payload_size(MessageType type) {
  switch (type) {
    case MessageType::read_request:
      return ReadRequest::size;
    case MessageType::immediate:
    case MessageType::immediate_solicited:
      return ImmediateData::size;
    case MessageType::atomic_request:
      return AtomicRequest::size;
    case MessageType::atomic_response:
      return AtomicResponse::size;
    case MessageType::terminate:
      return Terminate::min_size + below(60);
    default:
      return below(below(3) == 0 ? 0xffff - untagged_header_size + 3 : 64);
  }
}

/// Whole messages of every type, properly numbered.
std::vector<Frame> any_frames() {
  std::vector<Frame> frames;
  std::array<std::uint32_t, queue_count> sequences{};
  for (std::size_t messages = 1 + below(8); messages > 0; --messages) {
    Segment segment{.type = static_cast<MessageType>(below(12)), .key = any_half()};
    if (is_tagged(segment.type)) {
      segment.offset = any_word();
    } else {
      segment.sequence = ++sequences[static_cast<std::size_t>(queue_of(segment.type))];
    }
    for (std::size_t left = is_tagged(segment.type) || is_send(segment.type) ? 1 + below(3) : 1;
         left-- > 0;) {
      segment.last = left == 0;
      segment.payload_size = static_cast<std::uint32_t>(any_payload_size(segment.type));
      frames.push_back({segment, test::make_pattern(segment.payload_size, frames.size())});
      segment.offset += segment.payload_size;
    }
  }
  return frames;
}

std::vector<std::byte> stream_of(const std::vector<Frame>& frames, bool crc) {
  std::vector<std::byte> stream;
  for (const Frame& frame : frames) {
    append_frame(stream, frame, crc);
  }
  return stream;
}

Transcript transcribe_in_pieces(Bytes stream, bool crc) {
  std::vector<std::size_t> sizes(1 + below(8));
  std::ranges::generate(sizes, [] { return 1 + below(any_flag() ? 40 : 20'000); });
  return transcribe(stream, crc,
                    [&sizes, next = std::size_t{0}]() mutable { return sizes[next++ % sizes.size()]; });
}

Preferences any_wishes() {
  return {.crc = any_flag(),
          .extension = any_flag(),
          .inbound_reads = static_cast<std::uint16_t>(below(256)),
          .outbound_reads = static_cast<std::uint16_t>(below(256))};
}

/// RC_ASSERT would have to print its operands.
void require(bool holds) { RC_ASSERT(holds); }

void check_property(void (*property)()) { EXPECT_TRUE(rc::check(property)); }

TEST(Properties, FramesRoundTripHoweverTheStreamIsSplit) {
  check_property([] {
    const bool crc = any_flag();
    const Transcript expected{.frames = any_frames()};
    const std::vector<std::byte> stream = stream_of(expected.frames, crc);
    require(transcribe(stream, crc) == expected);
    require(transcribe_in_pieces(stream, crc) == expected);
  });
}

TEST(Properties, ADamagedStreamGivesTheSameResultHoweverItIsSplit) {
  check_property([] {
    const bool crc = any_flag();
    const std::vector<Frame> frames = any_frames();
    std::vector<std::byte> stream = stream_of(frames, crc);
    stream[below(any_flag() ? stream.size() : untagged_header_size)] ^= std::byte{1} << below(8);
    const Transcript whole = transcribe(stream, crc);
    require(transcribe_in_pieces(stream, crc) == whole);
    // The CRC lets through only what came before the damage.
    require(!crc || (whole.frames.size() < frames.size() &&
                     std::equal(whole.frames.begin(), whole.frames.end(), frames.begin())));
  });
}

TEST(Properties, FixedPayloadsRoundTrip) {
  check_property([] {
    const ReadRequest read{any_half(), any_word(), any_half(), any_half(), any_word()};
    require(ReadRequest::decode(read.encode()) == read);
    const ImmediateData immediate{any_half(), any_half()};
    require(ImmediateData::decode(immediate.encode()) == immediate);
    const AtomicRequest atomic{static_cast<AtomicRequest::Operation>(2 * below(2)),
                               any_half(),
                               any_half(),
                               any_word(),
                               any_word(),
                               any_word(),
                               any_word(),
                               any_word()};
    require(AtomicRequest::decode(atomic.encode()) == atomic);
    const AtomicResponse response{any_half(), any_word()};
    require(AtomicResponse::decode(response.encode()) == response);

    Terminate terminate{.fault = static_cast<Fault>(below(0x3000))};
    terminate.segment = any_flag() ? std::optional(any_frames().back().segment) : std::nullopt;
    terminate.read = any_flag() ? std::optional(read) : std::nullopt;
    require(Terminate::decode(terminate.encode()) == terminate);
  });
}

TEST(Properties, HandshakeFramesRoundTripAndNoPrefixIsTakenForOne) {
  check_property([] {
    const std::vector<std::byte> data = test::make_pattern(below(509), 1);
    Preferences preferences = any_wishes();
    preferences.private_data = data;
    const MpaFrame request = make_request(preferences, any_flag() ? 1 : 2);
    for (const MpaFrame& frame : {request, make_reply(request, preferences), make_rejection(request, data)}) {
      const std::vector<std::byte> bytes = frame.encode();
      const MpaParse whole = parse_mpa_frame(frame.sender, bytes);
      require(whole.frame == frame && whole.size == bytes.size());
      const MpaParse part = parse_mpa_frame(frame.sender, Bytes(bytes).first(below(bytes.size())));
      require(!part.frame && part.problem.empty());
    }
  });
}

TEST(Properties, BothSidesSettleOnTheSameTerms) {
  check_property([] {
    const Preferences client = any_wishes();
    const Preferences server = any_wishes();
    const MpaFrame request = make_request(client, 2);
    const MpaFrame reply = make_reply(request, server);
    const Terms ours = settle(Side::initiator, client, request, reply);
    const Terms theirs = settle(Side::responder, server, request, reply);
    require(check_reply(request, reply) == Fault::none);
    require(ours.crc == (client.crc || server.crc) && theirs.crc == ours.crc);
    require(ours.extension == (client.extension && server.extension) && theirs.extension == ours.extension);
    require(ours.ready == MessageType::write && theirs.ready == ours.ready);
    require(ours.outbound_reads ==
            std::min({client.outbound_reads, server.inbound_reads, max_inbound_reads}));
    require(theirs.outbound_reads ==
            std::min({server.outbound_reads, client.inbound_reads, max_inbound_reads}));
  });
}

}  // namespace
}  // namespace verbena::software::iwarp
