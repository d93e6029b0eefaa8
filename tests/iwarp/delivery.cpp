// Success means that the peer has it: by receipts between verbena peers, and by an empty read toward others.

#include <csignal>
#include <future>
#include <thread>

#include "foreign_peer.hpp"
#include "provider/software/iwarp/extension.hpp"
#include "support/slow_relay.hpp"
#include "support/verbs/remote_end.hpp"

namespace verbena::test {
namespace {

using iwarp::Notice;

constexpr std::size_t write_size = 4000;
constexpr std::size_t write_count = 30;

// Writes the pattern, waits for every completion, and exits with no more ado, or after a close.
VERBENA_PEER(writes_and_exits) {
  const bool is_plain = arguments.at(1) == "plain";
  Side side = Side::dial(tcp_target(), port_from_line(arguments.at(0)),
                         {.connection = {.iwarp_extension = !is_plain}});
  const RemoteBuffer target = remote_from_line(hear_parent());
  const MemoryRegion source = side.pattern(target.length, 1);
  for (std::size_t offset = 0; offset < target.length; offset += write_size) {
    side.post(write(source.slice(offset, write_size), target.slice(offset, write_size)).signaled());
  }
  for (std::size_t left = write_count; left > 0; --left) {
    side.next_send().throw_if_failed();
  }
  std::_Exit(is_plain && !side.id.close() ? 1 : 0);
}

TEST(Delivery, WhatSucceededOverASlowPathHasArrivedWhenTheSenderIsGone) {
  for (const std::string kind : {"extended", "plain"}) {
    SCOPED_TRACE(kind);
    const Listener listener(tcp_target());
    const SlowRelay relay(listener.port());
    auto sender = ChildProcess::peer("writes_and_exits", {std::to_string(relay.port()), kind});
    Side server = listener.accept();
    const MemoryRegion place = server.memory(write_count * write_size);
    sender.write_line(to_line(place.remote()));
    EXPECT_EQ(sender.wait(), 0);
    server.id.close();
    EXPECT_TRUE(has_pattern(place.bytes(), 1));
  }
}

TEST(Delivery, ARefusalNamesItsRequestAmongOthersOfTheSameKeyAndAddress) {
  Pair pair = connect_pair(tcp_target());
  const MemoryRegion source = pair.client.memory(16);
  RemoteBuffer target = pair.server.memory(8).remote();
  const SendRequest fits = write(source.slice(0, 8), target).with_id(1).signaled();
  target.length = 16;
  pair.client.post({fits, write(source, target).with_id(2), fits.with_id(3)});
  EXPECT_EQ(pair.client.next_send(), succeeded(1));
  EXPECT_EQ(pair.client.next_send(), failed(2, CompletionStatus::remote_access_error));
  EXPECT_EQ(pair.client.next_send(), flushed(3));
}

TEST(Delivery, AStoppedPeerIsNotTakenForAVanishedHost) {
  constexpr std::size_t size = 32 * mib;  // More than both sockets hold.
  constexpr std::chrono::seconds keepalive = 1s;
  RemoteEnd remote(tcp_target(), Placement::ordinary, size, {.keepalive = keepalive});
  remote.process.stop();
  remote.local.post(write(remote.local.pattern(size, 2), remote.memory).signaled());
  WorkCompletion early;
  EXPECT_EQ(remote.local.sends.wait({&early, 1}, 5 * keepalive).code(), Errc::timed_out);
  remote.process.signal(SIGCONT);
  EXPECT_EQ(remote.local.next_send(), succeeded(0));
  remote.order("expect 2");
  EXPECT_EQ(remote.process.wait(), 0);
}

TEST(Delivery, AWriteWhoseSourceChangesAndReadsIntoOneBufferAreNoError) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "the races are the point";
  }
  constexpr std::size_t size = 256 * kib;
  Pair pair = connect_pair(tcp_target());
  const MemoryRegion scratch = pair.client.memory(size);
  const RemoteBuffer target = pair.server.pattern(size, 1).remote();
  const std::jthread changer([&](const std::stop_token& stop) {
    for (std::uint8_t value = 0; !stop.stop_requested(); ++value) {
      std::memset(scratch.data(), value, size);
    }
  });
  for (std::size_t round = 0; round < 10 + scaled(100); ++round) {
    pair.client.post({read(scratch, target), read(scratch, target), write(scratch, target).signaled()});
    ASSERT_EQ(pair.client.next_send(), succeeded(0));
  }
}

class ForeignClose : public ForeignTest {
 protected:
  /// Closes the server after a write that has completed, and takes the Read that follows it.
  std::future<Errc> close_after_a_write() {
    server.run(write(server.memory(8), {.address = 8, .key = 7, .length = 8}));
    auto closed = std::async(std::launch::async, [this] { return server.id.close().code(); });
    EXPECT_EQ(peer.take().segment.type, MessageType::write);
    EXPECT_EQ(peer.take().segment.type, MessageType::read_request);
    return closed;
  }

  void connect_with_extension() {
    exchange(iwarp::make_request({.extension = true, .inbound_reads = 16, .outbound_reads = 16}, 2));
    peer.put(Frame{iwarp::Hello().encode().encode(), {}});
    server.await(EventType::established);
  }
};

TEST_F(ForeignClose, WaitsForTheAnswerToAnEmptyRead) {
  connect();
  EXPECT_FALSE(server.queue.capabilities().confirms_delivery);
  auto closed = close_after_a_write();
  EXPECT_EQ(closed.wait_for(a_moment), std::future_status::timeout);
  peer.put(Frame{{.type = MessageType::read_response, .key = iwarp::blank_key}, {}});
  EXPECT_EQ(closed.get(), Errc::none);
}

TEST_F(ForeignClose, SaysSoIfThePeerRefuses) {
  connect();
  auto closed = close_after_a_write();
  peer.put(Frame{{.type = MessageType::terminate, .sequence = 1}, iwarp::Terminate().encode()});
  EXPECT_EQ(closed.get(), Errc::unconfirmed);
}

TEST_F(ForeignClose, ADisconnectSaysSoIfThePeerStaysSilent) {
  connect();
  server.run(write(server.memory(8), {.address = 8, .key = 7, .length = 8}));
  server.id.disconnect();
  const std::optional<ConnectionEvent> event = server.events.get_event(10s + patience);
  ASSERT_TRUE(event && event->error);
  EXPECT_EQ(event->error->code(), Errc::unconfirmed);
}

TEST_F(ForeignClose, AReceiptForMoreThanWasSentEndsTheConnection) {
  connect_with_extension();
  peer.put(Frame{Notice{.kind = Notice::Kind::receipt, .value = 1}.encode(), {}});
  expect_terminate(Fault::malformed_message);
}

TEST(Delivery, TwoPlainPeersThatCloseAtOnceDoNotWaitForEachOther) {
  const SideOptions plain{.connection = {.iwarp_extension = false}};
  for (std::size_t round = 0; round < 2 + scaled(20); ++round) {
    Pair pair = connect_pair(tcp_target(), plain, plain);
    pair.client.run(write(pair.client.memory(8), pair.server.memory(8).remote()));
    pair.server.run(write(pair.server.memory(8), pair.client.memory(8).remote()));
    auto closed = std::async(std::launch::async, [&] { return pair.server.id.close().code(); });
    EXPECT_EQ(pair.client.id.close(), Errc::none);
    EXPECT_EQ(closed.get(), Errc::none);
  }
}

}  // namespace
}  // namespace verbena::test
