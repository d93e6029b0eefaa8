#include "fuzz/fuzz.hpp"
#include "iwarp/codec/transcript.hpp"
#include "provider/software/iwarp/extension.hpp"
#include "provider/software/iwarp/terminate.hpp"

// A stream of FPDUs. The input's first byte says whether there are CRCs, and how the stream is split.

namespace verbena::fuzz {

using namespace software::iwarp;

namespace {

template <typename Payload>
Frame first_message(MessageType type, const Payload& payload) {
  const auto bytes = payload.encode();
  return {{.type = type, .sequence = 1}, {bytes.begin(), bytes.end()}};
}

void decode_payload(const Frame& frame) {
  require(frame.payload.size() == frame.segment.payload_size);
  if (frame.segment.type == MessageType::terminate) {
    require(!describe(Terminate::decode(frame.payload)).empty());
  } else if (frame.segment.type == MessageType::read_request) {
    require(std::ranges::equal(ReadRequest::decode(frame.payload).encode(), frame.payload));
  } else if (frame.segment.type == MessageType::atomic_response) {
    require(std::ranges::equal(AtomicResponse::decode(frame.payload).encode(), frame.payload));
  } else if (frame.segment.type == MessageType::atomic_request) {
    const std::optional<AtomicRequest> atomic = AtomicRequest::decode(frame.payload);
    require(!atomic || AtomicRequest::decode(atomic->encode()) == atomic);
  } else if (const std::optional<Notice> notice = Notice::decode(frame.segment)) {
    require(notice->encode() == frame.segment);
  }
}

}  // namespace

std::vector<std::vector<std::byte>> seeds() {
  const std::vector<std::byte> small(5);
  const std::vector<std::byte> streamed(Parser::max_gathered_payload + 1);
  const std::vector<std::vector<Frame>> streams{
      {{Hello{}.encode().encode()}, {{.type = MessageType::write, .key = 2, .offset = 4096}, small}},
      {{{.type = MessageType::send, .last = false, .sequence = 1}, small},
       {{.type = MessageType::send, .sequence = 1, .offset = small.size()}, streamed}},
      {first_message(MessageType::read_request, ReadRequest{}),
       {{.type = MessageType::read_response}, streamed}},
      {first_message(MessageType::atomic_request, AtomicRequest{}),
       first_message(MessageType::atomic_response, AtomicResponse{}),
       first_message(MessageType::immediate, ImmediateData{})},
      {first_message(MessageType::terminate, Terminate{.segment = Segment{}, .read = ReadRequest{}})}};
  std::vector<std::vector<std::byte>> all;
  for (const std::vector<Frame>& frames : streams) {
    for (const bool crc : {false, true}) {
      std::vector<std::byte>& seed = all.emplace_back(1, crc ? std::byte{15} : std::byte{14});
      for (const Frame& frame : frames) {
        append_frame(seed, frame, crc);
      }
    }
  }
  return all;
}

void try_input(Bytes input) {
  if (input.empty()) {
    return;
  }
  const auto choice = std::to_integer<std::size_t>(input.front());
  const bool crc = choice % 2 == 1;
  const Transcript whole = transcribe(input.subspan(1), crc);
  require(whole == transcribe(input.subspan(1), crc, [size = choice / 2]() mutable { return size++; }));
  std::ranges::for_each(whole.frames, decode_payload);
}

}  // namespace verbena::fuzz
