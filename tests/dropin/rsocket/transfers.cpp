// Sending and receiving.

#include <future>
#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

TEST(Transfers, ABlockingSendTakesAllAndWaitallGivesAll) {
  const Pair pair;
  const std::vector<std::byte> bytes = make_pattern(scaled(8 << 20) + (1 << 20), 7);
  auto sent =
      std::async(std::launch::async, [&] { return rsend(pair.client, bytes.data(), bytes.size(), 0); });
  const std::string text = receive_text(pair.server, bytes.size());
  EXPECT_TRUE(same_bytes(std::as_bytes(std::span(text)), bytes));
  EXPECT_EQ(sent.get(), std::ssize(bytes));
}

TEST(Transfers, AReadGivesWhatHasCome) {
  const Pair pair;
  char byte = 0;
  EXPECT_EQ(failure_of(rrecv(pair.server, &byte, 1, MSG_DONTWAIT)), EAGAIN);
  send_text(pair.client, "abc");
  EXPECT_EQ(receive_text(pair.server, 100, 0), "abc");
}

TEST(Transfers, APeekLeavesTheBytesUnread) {
  const Pair pair;
  send_text(pair.client, "abc");
  EXPECT_EQ(receive_text(pair.server, 2, MSG_PEEK), "ab");
  send_text(pair.client, "def");
  EXPECT_TRUE(eventually([&] { return receive_text(pair.server, 10, MSG_PEEK) == "abcdef"; }));
  EXPECT_EQ(receive_text(pair.server, 6), "abcdef");
  EXPECT_EQ(events_of(pair.server, POLLIN, 0), 0);
}

TEST(Transfers, APeekSeesAcrossBuffers) {
  const Pair pair;
  const std::vector<std::byte> bytes = make_pattern(20'000, 3);
  checked(rsend(pair.client, bytes.data(), bytes.size(), 0));
  std::string text;
  EXPECT_TRUE(eventually(
      [&] { return (text = receive_text(pair.server, bytes.size(), MSG_PEEK)).size() == bytes.size(); }));
  EXPECT_TRUE(same_bytes(std::as_bytes(std::span(text)), bytes));
}

/// Cuts `bytes` into pieces of 0, 1, 2... times `step`.
std::vector<iovec> pieces_of(std::span<std::byte> bytes, std::size_t step) {
  std::vector<iovec> pieces;
  while (!bytes.empty()) {
    pieces.push_back({bytes.data(), std::min(bytes.size(), pieces.size() * step)});
    bytes = bytes.subspan(pieces.back().iov_len);
  }
  return pieces;
}

TEST(Transfers, GathersAndScatters) {
  REQUIRE_DROP_IN("rdma-core fills only the first buffer");
  const Pair pair;
  std::vector<std::byte> bytes = make_pattern(100'000, 5);
  std::vector<iovec> pieces = pieces_of(bytes, 7);
  EXPECT_EQ(rwritev(pair.client, pieces.data(), static_cast<int>(pieces.size())), std::ssize(bytes));

  std::vector<std::byte> received(bytes.size());
  pieces = pieces_of(received, 13);
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const auto peeked = static_cast<std::size_t>(checked(rrecvmsg(pair.server, &message, MSG_PEEK)));
  EXPECT_TRUE(has_pattern(std::span(received).first(peeked), 5));
  EXPECT_EQ(rrecvmsg(pair.server, &message, MSG_WAITALL), std::ssize(bytes));
  EXPECT_TRUE(same_bytes(received, bytes));
  EXPECT_EQ(failure_of(rreadv(pair.server, pieces.data(), -1)), EINVAL);
}

TEST(Transfers, AFullSocketIsWritableOnceThePeerHasRead) {
  const Pair pair;
  const std::size_t sent = fill(pair.client);
  EXPECT_EQ(receive_text(pair.server, sent).size(), sent);
  EXPECT_EQ(events_of(pair.server, POLLIN, 0), 0);  // Only now does rdma-core tell its peer.
  EXPECT_EQ(events_of(pair.client, POLLOUT), POLLOUT);
}

TEST(Transfers, AShutdownEndsOneWay) {
  const Pair pair;
  send_text(pair.client, "ask");
  EXPECT_EQ(rshutdown(pair.client, SHUT_WR), 0);
  EXPECT_EQ(receive_text(pair.server, 3), "ask");
  EXPECT_EQ(receive_text(pair.server, 1), "");
  send_text(pair.server, "answer");
  EXPECT_EQ(receive_text(pair.client, 6), "answer");
}

TEST(Transfers, ASendToAClosedPeerFailsWithNoSignal) {
  REQUIRE_DROP_IN("rdma-core notices only once it is out of room");
  Pair pair;
  pair.server.close();
  EXPECT_NE(events_of(pair.client, 0) & POLLHUP, 0);
  EXPECT_EQ(failure_of(rsend(pair.client, "x", 1, 0)), ECONNRESET);
}

TEST(Transfers, AStreamTakesNoDestinationAndNoControlMessage) {
  const Pair pair;
  const sockaddr_in address = address_of(pair.listener);
  EXPECT_EQ(failure_of(
                rsendto(pair.client, "x", 1, 0, reinterpret_cast<const sockaddr*>(&address), sizeof address)),
            EISCONN);
  cmsghdr control{};
  msghdr message{};
  message.msg_control = &control;
  message.msg_controllen = sizeof control;
  EXPECT_EQ(failure_of(rsendmsg(pair.client, &message, 0)), EOPNOTSUPP);
}

}  // namespace
}  // namespace verbena::test::rs
