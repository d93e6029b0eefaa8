#include "foreign_peer.hpp"
#include "provider/software/iwarp/early_sends.hpp"

namespace verbena::test {
namespace {

using BadFrames = ForeignTest;

TEST_F(BadFrames, ADamagedHeaderGetsItsCodeAndEndsThatConnectionAlone) {
  Pair bystanders = connect_pair(tcp_target());
  struct Damage {
    std::size_t at;
    std::uint8_t value;
    Fault fault;
  };
  for (const Damage damage : {Damage{1, 17, Fault::malformed_message},
                              {2, 0x42, Fault::bad_untagged_version},
                              {2, 0xc2, Fault::bad_tagged_version},
                              {2, 0xc1, Fault::bad_opcode},
                              {3, 0x83, Fault::bad_rdmap_version},
                              {3, 0x4f, Fault::bad_opcode},
                              {3, 0x42, Fault::bad_opcode},
                              {3, 0x44, Fault::cannot_invalidate},
                              {3, 0x48, Fault::malformed_message},
                              {11, 1, Fault::bad_queue},
                              {15, 2, Fault::bad_sequence_number},
                              {19, 4, Fault::bad_message_offset}}) {
    SCOPED_TRACE(std::to_string(damage.at) + " = " + std::to_string(damage.value));
    connect();
    const MemoryRegion target = server.memory(64);
    server.post(receive(target).with_id(1));
    std::vector<std::byte> bytes;
    append_frame(bytes, send_frame(1, make_pattern(12, 1)), true);
    bytes[damage.at] = std::byte{damage.value};
    iwarp::seal_fpdu(bytes.data(), &bytes[bytes.size() - iwarp::crc_size], true);
    peer.put(iwarp::Bytes(bytes));
    expect_terminate(damage.fault);
    EXPECT_EQ(server.next_receive(), flushed(1));
    EXPECT_TRUE(is_zero(target.bytes()));
  }
  hand_over(bystanders.client, bystanders.server);
}

TEST_F(BadFrames, ABadCrcPlacesNoWriteAndCompletesNoReceive) {
  for (const bool is_write : {true, false}) {
    connect();
    const MemoryRegion target = server.memory(60'000);
    server.post(receive(target).with_id(1));
    const std::vector<std::byte> data = make_pattern(60'000, 1);
    std::vector<std::byte> bytes;
    append_frame(
        bytes,
        is_write ? write_frame(target.remote().key, target.remote().address, data) : send_frame(1, data),
        true);
    bytes[1000] ^= std::byte{1};
    peer.put(iwarp::Bytes(bytes));
    expect_terminate(Fault::bad_crc);
    EXPECT_EQ(server.next_receive(), flushed(1));
    EXPECT_TRUE(!is_write || is_zero(target.bytes()));
  }
}

/// A way to get a remote access wrong, and the codes for a Write and for a Read or an atomic.
struct Trespass {
  Access access;
  std::uint32_t key_change;
  std::optional<std::uint64_t> address;
  std::int64_t shift;
  Fault as_target;
  Fault as_source;
};

TEST_F(BadFrames, KeysBoundsAndRightsAreChecked) {
  constexpr std::uint64_t top = ~std::uint64_t{7};
  for (const Trespass& wrong :
       {Trespass{Access::all, 0x10000, {}, 0, Fault::invalid_target_key, Fault::invalid_source_key},
        {Access::all, 0, {}, -8, Fault::target_out_of_bounds, Fault::source_out_of_bounds},
        {Access::all, 0, {}, 64, Fault::target_out_of_bounds, Fault::source_out_of_bounds},
        {Access::all, 0, top, 0, Fault::target_wraps, Fault::source_wraps},
        {Access::local_write, 0, {}, 0, Fault::access_denied, Fault::access_denied}}) {
    for (const MessageType type :
         {MessageType::write, MessageType::read_request, MessageType::atomic_request}) {
      SCOPED_TRACE(iwarp::describe({.fault = wrong.as_target}) + " for " + std::string(name_of(type)));
      connect();
      const MemoryRegion region = server.pattern(68, 1, wrong.access);
      const std::uint32_t key = region.remote().key ^ wrong.key_change;
      const std::uint64_t address =
          wrong.address.value_or(region.remote().address) + static_cast<std::uint64_t>(wrong.shift);
      if (type == MessageType::write) {
        peer.put(write_frame(key, address, make_pattern(16, 2)));
      } else if (type == MessageType::read_request) {
        peer.put(message_frame(
            type, 1, iwarp::ReadRequest{.length = 16, .source_key = key, .source_offset = address}));
      } else {
        peer.put(message_frame(type, 1, iwarp::AtomicRequest{.key = key, .offset = address, .operand = 1}));
      }
      expect_terminate(type == MessageType::write ? wrong.as_target : wrong.as_source);
      EXPECT_TRUE(has_pattern(region.bytes(), 1));
    }
  }
}

TEST_F(BadFrames, AResponseMustFitItsRead) {
  for (const std::size_t size : {15U, 17U}) {
    connect();
    const MemoryRegion sink = server.memory(64);
    server.post(read(sink.slice(0, 16), sink.remote()).with_id(1));
    const auto asked = iwarp::ReadRequest::decode(peer.take().payload);
    peer.put(Frame{{.type = MessageType::read_response, .key = asked.sink_key}, make_pattern(size, 1)});
    expect_terminate(Fault::target_out_of_bounds);
    EXPECT_EQ(server.next_send(), failed(1, CompletionStatus::bad_response));
    EXPECT_TRUE(is_zero(sink.bytes()));
  }
}

TEST_F(BadFrames, AResponseThatNobodyAskedForIsRefused) {
  for (const Frame& frame :
       {Frame{{.type = MessageType::read_response, .key = 1}, make_pattern(8, 1)},
        message_frame(MessageType::atomic_response, 1, iwarp::AtomicResponse{.id = 1})}) {
    connect();
    peer.put(frame);
    expect_terminate(Fault::bad_opcode);
  }
}

TEST_F(BadFrames, AFloodOfEarlySendsIsCutOffAtTheCap) {
  for (const std::size_t size : {std::size_t{0}, 32 * kib}) {
    connect();
    const std::size_t too_many =
        1 + (iwarp::EarlySends::max_bytes / (size + sizeof(iwarp::EarlySends::Message)));
    std::vector<std::byte> flood;
    for (std::uint32_t sequence = 1; sequence <= too_many; ++sequence) {
      append_frame(flood, send_frame(sequence, std::vector<std::byte>(size)), true);
    }
    peer.put(iwarp::Bytes(flood));
    const iwarp::Terminate terminate = peer.take_terminate();
    EXPECT_EQ(terminate.fault, Fault::no_receive);
    EXPECT_EQ(terminate.segment.value().sequence, too_many);
  }
}

TEST_F(BadFrames, AFloodOfReadsIsCutOffAtTheDepth) {
  connect();
  // The first response is more than the socket takes, so the rest must queue.
  const RemoteBuffer source = server.memory(64 * mib).remote();
  const iwarp::ReadRequest all{.length = 64 * mib, .source_key = source.key, .source_offset = source.address};
  for (std::uint32_t sequence = 1; sequence <= iwarp::max_inbound_reads + 1U; ++sequence) {
    peer.put(message_frame(MessageType::read_request, sequence, all));
  }
  ASSERT_TRUE(server.fails());
  expect_terminate(Fault::broken_stream);
}

TEST_F(BadFrames, MemoryThatIsDeregisteredInMidSegmentIsNotTouchedAgain) {
  connect();
  std::vector<std::byte> memory(40'000);
  const MemoryRegion target = server.domain.register_memory(memory, {.access = Access::all});
  server.post(receive(target).with_id(1));
  std::vector<std::byte> bytes;
  append_frame(bytes, send_frame(1, make_pattern(memory.size(), 1)), true);
  peer.put(iwarp::Bytes(bytes).first(20'000));
  EXPECT_TRUE(stays_empty(server.receives));
  target.deregister();
  peer.put(iwarp::Bytes(bytes).subspan(20'000));
  expect_terminate(Fault::placement_failure);
  EXPECT_EQ(server.next_receive(), failed(1, CompletionStatus::local_protection_error));
  EXPECT_TRUE(is_zero(iwarp::Bytes(memory).subspan(20'000)));
}

}  // namespace
}  // namespace verbena::test
