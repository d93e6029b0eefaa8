#include "foreign_peer.hpp"
#include "provider/software/iwarp/extension.hpp"
#include "verbena/sockets/socket.hpp"

namespace verbena::test {
namespace {

using ForeignInitiator = ForeignTest;

TEST_F(ForeignInitiator, RevisionOneIsAnsweredInKindWithPrivateData) {
  MpaFrame request = make_request(foreign_preferences, 1);
  request.private_data = make_pattern(512, 1);
  peer = ForeignPeer::dial(listener.port());
  peer.put(request);
  const ConnectionEvent asked = await_event(listener.events, EventType::connect_request);
  EXPECT_TRUE(same_bytes(asked.private_data.bytes(), request.private_data));
  asked.id.close();
  EXPECT_TRUE(peer.take_handshake(iwarp::Side::responder).rejected);

  const MpaFrame reply = exchange(request, {.parameters = {.private_data = make_pattern(196, 2)}});
  EXPECT_EQ(reply.revision, 1);
  EXPECT_FALSE(reply.enhanced || reply.extension_accepted || reply.rejected);
  EXPECT_TRUE(has_pattern(reply.private_data, 2));
  server.await(EventType::established);
  server.post(receive(server.memory(8)).with_id(1));
  peer.put(send_frame(1, make_pattern(8, 3)));
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

TEST_F(ForeignInitiator, AServerThatGreetsIsHeardEvenWithoutAReadyMessage) {
  exchange(make_request(foreign_preferences, 1));
  server.await(EventType::established);
  server.run(send(server.pattern(5, 1)));
  EXPECT_TRUE(same_bytes(peer.take().payload, make_pattern(5, 1)));
}

TEST_F(ForeignInitiator, EachKindOfReadyMessageIsTakenAndHidden) {
  const std::array<std::pair<iwarp::ReadyMessages, Frame>, 3> kinds{{
      {{.write = true}, write_frame(1, 0, {})},
      {{.read = true}, message_frame(MessageType::read_request, 1, iwarp::ReadRequest{.sink_key = 7})},
      {{.send = true}, send_frame(1, {})},
  }};
  for (const auto& [offered, ready] : kinds) {
    MpaFrame request = make_request(foreign_preferences, 2);
    request.enhanced->ready = offered;
    EXPECT_EQ(exchange(request).enhanced.value().ready, offered);
    server.post(receive(server.memory(8)));
    peer.put(ready);
    server.await(EventType::established);
    if (offered.read) {
      EXPECT_EQ(peer.take().segment, (iwarp::Segment{.type = MessageType::read_response, .key = 7}));
    }
    peer.put(send_frame(offered.send ? 2 : 1, make_pattern(8, 1)));
    EXPECT_EQ(server.next_receive().length(), 8);
  }
}

TEST_F(ForeignInitiator, CrcIsOffOnlyIfBothDecline) {
  iwarp::Preferences declining = foreign_preferences;
  declining.crc = false;
  EXPECT_TRUE(exchange(make_request(declining, 1)).crc);
  listener = Listener(tcp_target(), {.crc = false});
  EXPECT_TRUE(exchange(make_request(foreign_preferences, 1)).crc);
  EXPECT_FALSE(exchange(make_request(declining, 1)).crc);
}

TEST(ForeignResponderOfASocket, IsAskedForCrcUnlessTheOptionDeclines) {
  for (const bool declines : {false, true}) {
    const ForeignListener listener;
    SocketChannel socket = open_socket_channel({}, Transport::tcp);
    socket.set_blocking(false);
    if (declines) {
      socket.set_option(socket_option::crc, false);
    }
    socket.connect({"127.0.0.1", listener.port()}, patience);
    EXPECT_NE(listener.accept().take_handshake(iwarp::Side::initiator).crc, declines);
  }
}

TEST_F(ForeignInitiator, ARequestForMarkersIsRejectedAndTheListenerLives) {
  MpaFrame request = make_request(foreign_preferences, 2);
  request.markers = true;
  peer = ForeignPeer::dial(listener.port());
  peer.put(request);
  const MpaFrame reply = peer.take_handshake(iwarp::Side::responder);
  EXPECT_TRUE(reply.rejected && !reply.markers && reply.enhanced);
  EXPECT_TRUE(peer.is_hung_up_on());
  connect();
}

TEST_F(ForeignInitiator, WhatIsNoRequestIsHungUpOnAndTheListenerLives) {
  // The key, the revision, and the high byte of the length.
  for (const std::size_t damaged : {0U, 17U, 18U}) {
    std::vector<std::byte> bytes = make_request(foreign_preferences, 2).encode();
    bytes[damaged] = std::byte{9};
    peer = ForeignPeer::dial(listener.port());
    peer.put(iwarp::Bytes(bytes));
    EXPECT_TRUE(peer.is_hung_up_on());
  }
  connect();
}

TEST_F(ForeignInitiator, SilentClientsRunOutOfTimeOrArePushedOut) {
  listener = Listener(tcp_target(), {.handshake_timeout = 50ms});
  EXPECT_TRUE(ForeignPeer::dial(listener.port()).is_hung_up_on());

  listener = Listener(tcp_target(), {.handshake_timeout = 1h, .max_pending_handshakes = 1});
  const ForeignPeer silent = ForeignPeer::dial(listener.port());
  connect();
  EXPECT_TRUE(silent.is_hung_up_on());
}

TEST_F(ForeignInitiator, ASlowClientOfACrowdedListenerHasASecond) {
  listener = Listener(tcp_target(), {.handshake_timeout = 1h, .max_pending_handshakes = 1});
  const Deadline start = Clock::now();
  ForeignPeer slow = ForeignPeer::dial(listener.port());
  const ForeignPeer next = ForeignPeer::dial(listener.port());
  EXPECT_TRUE(slow.is_hung_up_on());
  EXPECT_GE(Clock::now() - start, 1s);
}

TEST_F(ForeignInitiator, AnOfferWithoutAHelloLeavesTheExtensionOff) {
  MpaFrame request = make_request(foreign_preferences, 2);
  request.extension_offered = true;
  exchange(request);
  peer.put(write_frame(1, 0, {}));
  server.await(EventType::established);
  EXPECT_EQ(server.queue.capabilities(), Capabilities{.iwarp_framing = true});
}

TEST_F(ForeignInitiator, ALaterVersionOfTheExtensionIsMetAtOurs) {
  exchange(iwarp::make_request({.inbound_reads = 1, .outbound_reads = 1}, 2));
  peer.put(Frame{iwarp::Hello{.version = 9}.encode().encode()});
  server.await(EventType::established);
  EXPECT_EQ(iwarp::Hello::decode(peer.take_any().segment),
            (iwarp::Hello{.version = 2, .retries = retry_forever}));
  server.post(receive().with_id(1));
  peer.put(Frame{iwarp::Notice{.kind = iwarp::Notice::Kind{200}}.encode()});
  peer.put(send_frame(1, {}));
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

class ForeignResponder : public ::testing::Test {
 protected:
  void SetUp() override {
    client = Side::resolve(tcp_target(), tcp_target().address(listener.port()));
    client.id.connect(patience);
    peer = listener.accept();
    request = peer.take_handshake(iwarp::Side::initiator);
    reply = make_reply(request, foreign_preferences);
  }

  ForeignListener listener;
  Side client;
  ForeignPeer peer;
  MpaFrame request;
  MpaFrame reply;
};

TEST_F(ForeignResponder, WhatNeedsTheExtensionIsUnsupportedAndTheConnectionLives) {
  reply.extension_offered = true;  // As siw echoes it.
  peer.put(reply);
  client.await(EventType::established);
  EXPECT_EQ(peer.take_any(), write_frame(iwarp::blank_key, 0, {}));
  const MemoryRegion word = client.pattern(8, 1);
  EXPECT_EQ(client.queue.post_send(send(word).with_immediate(1)).code(), Errc::unsupported);
  EXPECT_EQ(client.queue.post_send(fetch_add(word.slice(), word.remote(), 1)).code(), Errc::unsupported);
  client.run(send(word));
  EXPECT_TRUE(same_bytes(peer.take().payload, word.bytes()));
}

TEST_F(ForeignResponder, AHangUpOnRevisionTwoIsFollowedByRevisionOne) {
  peer.hang_up();
  peer = listener.accept();
  request = peer.take_handshake(iwarp::Side::initiator);
  EXPECT_EQ(request.revision, 1);
  EXPECT_FALSE(request.enhanced);
  peer.put(make_reply(request, foreign_preferences));
  client.await(EventType::established);
  client.run(send(client.pattern(3, 1)));
  EXPECT_TRUE(same_bytes(peer.take().payload, make_pattern(3, 1)));
}

TEST_F(ForeignResponder, ASecondHangUpEndsTheAttempt) {
  peer.hang_up();
  EXPECT_EQ(listener.accept().take_handshake(iwarp::Side::initiator).revision, 1);
  EXPECT_TRUE(mentions(client.await(EventType::connect_error).error, "hung up"));
}

TEST_F(ForeignResponder, AReadAsReadyMessageAndTheAgreedDepthAreHonoured) {
  reply.enhanced->ready = {.read = true};
  reply.enhanced->inbound_reads = 1;
  peer.put(reply);
  const auto answer = [&](std::uint32_t sequence) {
    const Frame asked = peer.take();
    EXPECT_EQ(asked.segment.sequence, sequence);
    EXPECT_FALSE(base::wait_readable(peer.descriptor(), Clock::now() + a_moment));
    const auto wanted = iwarp::ReadRequest::decode(asked.payload);
    peer.put(Frame{{.type = MessageType::read_response, .key = wanted.sink_key, .offset = wanted.sink_offset},
                   make_pattern(wanted.length, 1)});
  };
  answer(1);
  client.await(EventType::established);
  const MemoryRegion sink = client.memory(16);
  client.post({read(sink, sink.remote()), read(sink, sink.remote()).with_id(2).signaled()});
  answer(2);
  answer(3);
  EXPECT_EQ(client.next_send(), succeeded(2));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));
}

TEST_F(ForeignResponder, AReplyThatAsksForMarkersIsAbandoned) {
  reply.markers = true;
  peer.put(reply);
  EXPECT_TRUE(mentions(client.await(EventType::connect_error).error, "markers"));
  EXPECT_TRUE(peer.is_hung_up_on());
}

TEST_F(ForeignResponder, AReadyMessageThatWasNotOfferedIsTerminated) {
  reply.enhanced->ready = {.send = true};
  peer.put(reply);
  EXPECT_EQ(peer.take_terminate().fault, Fault::no_matching_ready_message);
  client.await(EventType::connect_error);
}

TEST_F(ForeignResponder, AReadDepthThatCannotBeServedIsTerminated) {
  reply.enhanced->outbound_reads = iwarp::max_inbound_reads + 1;
  peer.put(reply);
  EXPECT_EQ(peer.take_terminate().fault, Fault::insufficient_read_depth);
  client.await(EventType::connect_error);
}

}  // namespace
}  // namespace verbena::test
