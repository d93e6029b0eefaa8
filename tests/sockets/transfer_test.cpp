#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "fixture.hpp"
#include "verbena/sockets/socket_iostream.hpp"

namespace verbena::test {
namespace {

class Streams : public TargetTest {};
VERBENA_ON_EVERY_TARGET(Streams);

TEST_P(Streams, BulkDataCrossesBothWaysAtOnce) {
  Sockets ends = connect_sockets(target());
  const std::size_t size = scaled(20'000'000) + 1'000'003;
  auto up = in_background([&] { write_pattern(ends.client, size, 1); });
  auto down = in_background([&] { write_pattern(ends.server, size, 2); });
  auto reader = in_background([&] { expect_pattern(ends.client, size, 2); });
  expect_pattern(ends.server, size, 1);
  up.get();
  down.get();
  reader.get();
}

TEST_P(Streams, SmallWritesNeedNoReaderAndNoFurtherCall) {
  for (const bool no_delay : {false, true}) {
    Sockets ends = connect_sockets(target());
    ends.client.set_option(socket_option::no_delay, no_delay);
    const std::vector<std::byte> bytes = make_pattern(3000, 4);  // Many more than the peer has credits for.
    for (const std::byte& byte : bytes) {
      ASSERT_OK(ends.client.write({&byte, 1}, patience));
    }
    expect_pattern(ends.server, bytes.size(), 4);
  }
}

TEST_P(Streams, BufferedDataMovesWhileTheWriterIsElsewhere) {
  auto [client, server] = connect_sockets(target());
  const std::size_t size = fill_window(client, 5);
  expect_pattern(server, size, 5);
}

TEST_P(Streams, ScatterAndGatherFillEveryBufferInOrder) {
  auto [client, server] = connect_sockets(target());
  const std::vector<std::byte> source = make_pattern(50'000, 6);
  const std::span all(source);
  const std::array<std::span<const std::byte>, 4> pieces{
      all.first(3), {}, all.subspan(3, 40'000), all.last(9997)};
  EXPECT_EQ(client.write_all(pieces, patience).count(), source.size());

  std::vector<std::byte> sink(source.size());
  const std::span into(sink);
  const std::array<std::span<std::byte>, 3> places{into.first(10'001), {}, into.subspan(10'001)};
  ASSERT_TRUE(eventually([&reader = server, &sink] { return reader.available() == sink.size(); }));
  EXPECT_EQ(server.read(places, patience).count(), sink.size());
  EXPECT_TRUE(same_bytes(sink, source));
  EXPECT_EQ(server.available(), 0U);
}

// The sizes take turns on the three ways out: inline, straight to the peer, and through the send ring.
TEST_P(Streams, WritesOfAllSizesStayInOrderAndLeaveTheirBufferFreeAtOnce) {
  Sockets ends = connect_sockets(target());
  constexpr std::array<std::size_t, 8> sizes{1, 65, 70'000, 64, 300, 8, 600'000, 5000};
  const std::size_t rounds = 1 + scaled(12);
  const std::vector<std::byte> all = make_pattern(rounds * std::reduce(sizes.begin(), sizes.end()), 3);
  auto reader = in_background([&] { expect_pattern(ends.server, all.size(), 3); });
  std::span<const std::byte> rest(all);
  for (std::size_t index = 0; !rest.empty(); ++index) {
    std::vector<std::byte> piece(sizes[index % sizes.size()]);
    std::memcpy(piece.data(), rest.data(), piece.size());
    rest = rest.subspan(piece.size());
    const std::span<const std::byte> bytes(piece);
    const std::array parts{bytes.first(1), bytes.subspan(1)};
    ASSERT_OK(index % 3 == 0 ? ends.client.write_all(parts, patience)
                             : ends.client.write_all(bytes, patience));
    std::memset(piece.data(), 0, piece.size());
  }
  reader.get();
}

TEST_P(Streams, ATimeoutLosesNothing) {
  auto [client, server] = connect_sockets(target());
  EXPECT_EQ(next_read(server, 10ms), Errc::timed_out);
  EXPECT_EQ(next_read(server, 0s), Errc::timed_out);
  EXPECT_OK(client.write_all("abc"));
  ASSERT_TRUE(eventually([&reader = server] { return reader.available() == 3; }));
  std::array<std::byte, 5> buffer{};
  const IoResult partial = server.read_exactly(buffer, 10ms);
  EXPECT_EQ(partial.code(), Errc::timed_out);
  EXPECT_EQ(partial.count(), 3U);
  EXPECT_OK(client.write_all("de"));
  EXPECT_EQ(read_text(server, 2), "de");
}

TEST_P(Streams, EmptyBuffersSucceedAndSendNothing) {
  auto [client, server] = connect_sockets(target());
  EXPECT_OK(client.write_all(""));
  EXPECT_OK(server.read(std::span<std::byte>(), patience));
  EXPECT_EQ(next_read(server, a_moment), Errc::timed_out);
}

TEST_P(Streams, NonBlockingCallsMoveNothingInPlaceOfWaiting) {
  Sockets ends = connect_sockets(target());
  ends.client.set_blocking(false);
  std::array<std::byte, 8> buffer{};
  const IoResult nothing = ends.client.read(buffer);
  EXPECT_OK(nothing);
  EXPECT_EQ(nothing.count(), 0U);
  EXPECT_EQ(ends.client.read_exactly(buffer).code(), Errc::timed_out);

  std::size_t total = 0;
  while (const std::size_t count = ends.client.write(make_pattern(100'000, 7, total)).throw_if_failed()) {
    total += count;
  }
  expect_pattern(ends.server, total, 7);
}

TEST_P(Streams, AReaderAndAWriterOnEachSideNeverStealWakeUps) {
  Sockets ends = connect_sockets(target(), use_smallest_sizes);
  const std::uint64_t count = scaled(100'000);
  const std::uint64_t seed = random_seed();
  const auto run = [&](Socket& socket, bool writes, std::uint64_t salt) {
    return in_background([&socket, writes, count, random = std::mt19937_64(seed + salt)]() mutable {
      for (std::uint64_t expected = 0, number = 0; expected < count; number = ++expected) {
        if (random() % 2000 == 0) {
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 6000));
        }
        const auto bytes = std::as_writable_bytes(std::span(&number, 1));
        ASSERT_OK(writes ? socket.write_all(bytes, patience) : socket.read_exactly(bytes, patience));
        ASSERT_EQ(number, expected);
      }
    });
  };
  const std::array threads{run(ends.client, true, 0), run(ends.client, false, 1), run(ends.server, true, 2),
                           run(ends.server, false, 3)};
}

TEST_P(Streams, RoundTripsWrapTheCreditCounter) {
  auto [client, server] = connect_sockets(target());
  const std::size_t rounds = in_guest() ? 1000 : 70'000;  // The guest wraps it against rstream.
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::string text(1, static_cast<char>(round));
    ASSERT_OK(client.write_all(text, patience));
    ASSERT_EQ(read_text(server, 1), text);
  }
}

TEST_P(Streams, AStreamGoesOnAfterItsRingsWereGivenBack) {
  auto [client, server] = connect_sockets(target());
  write_pattern(client, 300'001, 8);
  expect_pattern(server, 300'000, 8);
  EXPECT_EQ(next_read(client, 1200ms), Errc::timed_out);  // Long enough for both sides to count as idle.
  EXPECT_EQ(server.available(), 1U);
  EXPECT_EQ(next_read(server), Errc::none);
  write_pattern(client, 300'000, 9);
  expect_pattern(server, 300'000, 9);
}

TEST_P(Streams, AnIostreamFlushesBeforeItReadsAndEndsCleanly) {
  Sockets ends = connect_sockets(target());
  auto answerer = in_background([&] {
    SocketIostream stream(ends.server, patience);
    int left = 0;
    int right = 0;
    stream >> left >> right;
    stream << left + right << ' ' << std::string(100'000, 'x');
  });
  SocketIostream stream(ends.client, patience);
  int sum = 0;
  stream << "40 2\n";
  stream >> sum;
  EXPECT_EQ(sum, 42);
  answerer.get();
  ends.server.shutdown(Shutdown::write);
  std::string rest;
  stream >> rest;
  EXPECT_EQ(rest, std::string(100'000, 'x'));
  EXPECT_TRUE(stream.eof());
  EXPECT_FALSE(stream.bad());
}

TEST_P(Streams, AnIostreamTellsAResetFromTheEnd) {
  Sockets ends = connect_sockets(target());
  ends.server.set_option(socket_option::linger, 0s);
  EXPECT_OK(ends.server.close());
  SocketIostream stream(ends.client, patience);
  stream.exceptions(std::ios::badbit);
  EXPECT_ERROR(stream.get(), Errc::connection_reset);
  EXPECT_TRUE(stream.bad());
}

}  // namespace
}  // namespace verbena::test
