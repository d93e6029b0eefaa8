#include <sys/mman.h>
#include <sys/socket.h>

#include <future>

#include "foreign_peer.hpp"
#include "sockets/wire.hpp"
#include "verbena/sockets/socket.hpp"

namespace verbena::test {
namespace {

using ForeignStreams = ForeignTest;

TEST_F(ForeignStreams, EarlySendsWaitForTheirReceivesWithoutHoldingUpReads) {
  connect();
  const std::array<std::size_t, 3> sizes{5, 0, 50'000};
  for (std::uint32_t index = 0; index < sizes.size(); ++index) {
    peer.put(send_frame(index + 1, make_pattern(sizes[index], index)));
  }
  peer.put(message_frame(MessageType::read_request, 1, iwarp::ReadRequest{}));
  EXPECT_EQ(peer.take().segment.type, MessageType::read_response);
  for (std::uint32_t index = 0; index < sizes.size(); ++index) {
    const MemoryRegion target = server.memory(sizes[index]);
    server.post(receive(target));
    EXPECT_EQ(server.next_receive().length(), sizes[index]);
    EXPECT_TRUE(has_pattern(target.bytes(), index));
  }
}

TEST_F(ForeignStreams, AnEarlySendWaitsOnlyAsLongAsTheRetrySettingAllows) {
  exchange(make_request(foreign_preferences, 1), {.parameters = {.receiver_not_ready_retries = 2}});
  server.await(EventType::established);
  peer.put(send_frame(1, {}));
  expect_terminate(Fault::no_receive);
}

TEST_F(ForeignStreams, TinySegmentsOfASendAndAWriteMayInterleaveAndComeByteByByte) {
  connect();
  const MemoryRegion received = server.memory(21);
  const MemoryRegion written = server.memory(21);
  server.post(receive(received));
  std::vector<std::byte> bytes;
  for (std::uint32_t offset = 0; offset < 21; offset += 7) {
    Frame write =
        write_frame(written.remote().key, written.remote().address + offset, make_pattern(7, 1, offset));
    Frame send = send_frame(1, make_pattern(7, 2, offset));
    send.segment.offset = offset;
    send.segment.last = write.segment.last = offset == 14;
    append_frame(bytes, write, true);
    append_frame(bytes, send, true);
  }
  for (const std::byte& byte : bytes) {
    peer.put(iwarp::Bytes(&byte, 1));
  }
  EXPECT_EQ(server.next_receive().length(), 21);
  EXPECT_TRUE(has_pattern(written.bytes(), 1));
  EXPECT_TRUE(has_pattern(received.bytes(), 2));
}

TEST_F(ForeignStreams, ATerminateFailsTheRequestThatItNamesWithAReadableCause) {
  connect();
  const MemoryRegion sink = server.memory(8);
  server.post({read(sink, sink.remote()).with_id(1), read(sink, sink.remote()).with_id(2)});
  peer.take();
  const Frame second = peer.take();
  peer.put(message_frame(MessageType::terminate, 1,
                         iwarp::Terminate{.fault = Fault::source_out_of_bounds,
                                          .segment = second.segment,
                                          .read = iwarp::ReadRequest::decode(second.payload)}));
  EXPECT_EQ(server.next_send(), flushed(1));
  EXPECT_EQ(server.next_send(), failed(2, CompletionStatus::remote_access_error));
  EXPECT_TRUE(mentions(server.await_end().error, "outside the region, in a Read Request for 8 bytes"));
  EXPECT_TRUE(peer.is_hung_up_on());
}

TEST_F(ForeignStreams, AHangUpIsOrderlyOnlyBetweenMessages) {
  connect();
  peer.hang_up();
  EXPECT_FALSE(server.await_end().error.has_value());

  connect();
  Frame first = send_frame(1, make_pattern(8, 1));
  first.segment.last = false;
  peer.put(first);
  peer.hang_up();
  EXPECT_TRUE(mentions(server.await_end().error, "in the middle of a message"));
}

TEST_F(ForeignStreams, ACloseWithUnreadInputLosesNothing) {
  connect();
  server.run(send(server.pattern(mib, 1)));
  auto closed = std::async(std::launch::async, [this] { return server.id.close(); });
  ASSERT_TRUE(eventually([this] { return server.queue.state() != QueuePairState::ready; }));
  peer.put(send_frame(1, make_pattern(100, 2)));
  std::vector<std::byte> message;
  while (message.size() < mib) {
    const Frame frame = peer.take();
    message.insert(message.end(), frame.payload.begin(), frame.payload.end());
  }
  EXPECT_TRUE(has_pattern(message, 1));
  EXPECT_EQ(peer.take().segment.type, iwarp::MessageType::read_request);
  ::shutdown(peer.descriptor(), SHUT_WR);
  EXPECT_OK(closed.get());
}

/// Has `channel` connect to a peer that offers plenty of room, and then reads nothing.
ForeignPeer connect_to_deaf_peer(SocketChannel& channel, const ForeignListener& listener) {
  channel.set_blocking(false);
  channel.connect(tcp_target().address(listener.port()), patience);
  ForeignPeer peer = listener.accept();
  const int smallest = 1;
  EXPECT_EQ(::setsockopt(peer.descriptor(), SOL_SOCKET, SO_RCVBUF, &smallest, sizeof smallest), 0);
  const auto greeting =
      sockets::Greeting{.credits = 100, .table = {1, 1, 2}, .first_buffer = {1, 1, mib}}.encode();
  iwarp::Preferences preferences = foreign_preferences;
  preferences.private_data = greeting;
  peer.put(make_reply(peer.take_handshake(iwarp::Side::initiator), preferences));
  channel.set_blocking(true);
  EXPECT_TRUE(channel.finish_connect(patience));
  channel.set_blocking(false);
  return peer;
}

// Closing a connection id waits for data in flight. If each of these did, they would outlast the patience.
TEST(ForeignSockets, NonBlockingChannelsDoNotWaitForPeersThatReadNothing) {
  const ForeignListener listener;
  const std::vector<std::byte> bytes(200'000);
  std::vector<ForeignPeer> peers;
  const Deadline deadline = Clock::now() + patience;
  for (auto waited = 0ms; waited <= patience; waited += 250ms) {
    SocketChannel channel = open_socket_channel({}, Transport::tcp);
    peers.push_back(connect_to_deaf_peer(channel, listener));
    EXPECT_OK(channel.write_all(bytes));
    channel.set_option(socket_option::linger, 0ms);
    static_cast<void>(channel.close());
    ASSERT_LT(Clock::now(), deadline);
  }
}

TEST(VerbenaStreams, ASourceThatTheKernelCannotReadEndsTheConnection) {
  constexpr std::size_t size = 16 << 10;
  Pair pair = connect_pair(tcp_target(), {.connection = {.crc = false}}, {.connection = {.crc = false}});
  void* const pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const MemoryRegion source = pair.client.domain.register_memory({static_cast<std::byte*>(pages), size});
  const MemoryRegion target = pair.server.memory(size);
  ASSERT_EQ(::mprotect(pages, size, PROT_NONE), 0);
  pair.client.post(write(source, target.remote()).with_id(1).signaled());
  EXPECT_FALSE(pair.client.next_send().is_success());
  EXPECT_TRUE(mentions(pair.client.await_end().error, "could not copy"));
  EXPECT_TRUE(pair.server.await_end().error.has_value());
  ::munmap(pages, size);
}

TEST(VerbenaStreams, PeersThatFloodEachOtherWithReadsAndWritesBothFinish) {
  const std::size_t size = under_sanitizer() ? 2 * mib : 8 * mib;
  for (const ConnectionOptions& options : {ConnectionOptions{}, {.crc = false}, {.iwarp_extension = false}}) {
    Pair pair = connect_pair(tcp_target(), {.connection = options}, {.connection = options});
    const auto flood = [&](Side& from, Side& to) {
      const MemoryRegion fetched = from.memory(size);
      const MemoryRegion written = to.memory(size);
      const MemoryRegion ours = from.pattern(size, 1);
      const RemoteBuffer theirs = to.pattern(size, 2).remote();
      std::vector<SendRequest> chain;
      for (int round = 0; round < 8; ++round) {
        chain.insert(chain.end(), {write(ours, written.remote()), read(fetched, theirs)});
      }
      chain.back() = chain.back().with_id(1).signaled();
      return std::tuple(chain, written, fetched);
    };
    const std::array floods{flood(pair.client, pair.server), flood(pair.server, pair.client)};
    pair.client.post(std::get<0>(floods[0]));
    pair.server.post(std::get<0>(floods[1]));
    ASSERT_EQ(pair.client.next_send(), succeeded(1));
    ASSERT_EQ(pair.server.next_send(), succeeded(1));
    for (const auto& [chain, written, fetched] : floods) {
      EXPECT_TRUE(has_pattern(written.bytes(), 1));
      EXPECT_TRUE(has_pattern(fetched.bytes(), 2));
    }
  }
}

TEST(VerbenaStreams, OneCompletionQueueAndOneRegistrationServeShmAndTcp) {
  Pair local = connect_pair(Target::parse("shm=shm@127.0.0.1"));
  const Pair remote = connect_pair(
      tcp_target(), {},
      {.domain = local.server.domain,
       .queue = {.send_completions = local.server.sends, .receive_completions = local.server.receives}});
  const MemoryRegion shared = local.server.memory(16);
  const std::vector<std::byte> data = make_pattern(16, 1);
  local.server.post(receive(shared.slice(0, 8)).with_id(1));
  remote.server.post(receive(shared.slice(8, 8)).with_id(2));
  local.client.run(send_inline(std::span(data).first(8)));
  EXPECT_EQ(local.server.next_receive(), succeeded(1));
  remote.client.run(send_inline(std::span(data).last(8)));
  EXPECT_EQ(local.server.next_receive(), succeeded(2));
  EXPECT_TRUE(has_pattern(shared.bytes(), 1));
}

}  // namespace
}  // namespace verbena::test
