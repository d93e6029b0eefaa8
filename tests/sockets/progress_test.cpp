// A side that has polled its socket and then left the library holds its peer up for no timer.

#include "fixture.hpp"

namespace verbena::test {
namespace {

/// Many times what a new connection may send unasked, and less than either buffer.
constexpr std::size_t many_windows = 100'000;

/// Makes calls on both ends, so that the service has left both to them.
void exchange_a_few(Sockets& ends) {
  auto echo = in_background([&] {
    for (int round = 0; round < 20; ++round) {
      EXPECT_OK(ends.server.write_all(read_text(ends.server, 1), patience));
    }
  });
  for (int round = 0; round < 20; ++round) {
    EXPECT_OK(ends.client.write_all("x", patience));
    EXPECT_EQ(read_text(ends.client, 1), "x");
  }
  echo.get();
}

void read_from_an_absent_writer(Sockets& ends) {
  write_pattern(ends.client, many_windows, 1);
  expect_pattern(ends.server, many_windows, 1);
}

void read_many_small_writes(Sockets& ends) {
  const std::vector<std::byte> bytes = make_pattern(2000, 2);
  for (const std::byte& byte : bytes) {
    ASSERT_OK(ends.client.write_all(std::span(&byte, 1), patience));
  }
  expect_pattern(ends.server, bytes.size(), 2);
}

void select_for_an_absent_writer(Sockets& ends) {
  write_pattern(ends.client, many_windows, 3);
  ends.client.shutdown(Shutdown::write);
  ends.server.set_blocking(false);
  Selector selector = open_selector();
  selector.add(ends.server, Interest::read);
  std::vector<std::byte> bytes(many_windows);
  std::size_t total = 0;
  for (IoResult got; got; total += got.count()) {
    ASSERT_EQ(selector.select(patience).size(), 1U);
    got = ends.server.read(bytes);
  }
  EXPECT_EQ(total, many_windows);
}

void poll_for_an_absent_writer(Sockets& ends) {
  write_pattern(ends.client, many_windows, 4);
  ends.server.set_blocking(false);
  std::vector<std::byte> bytes(many_windows);
  std::size_t total = 0;
  EXPECT_TRUE(eventually([&] { return (total += ends.server.read(bytes).count()) == many_windows; }));
}

void count_from_an_absent_writer(Sockets& ends) {
  write_pattern(ends.client, many_windows, 7);
  EXPECT_TRUE(eventually([&] { return ends.server.available() == many_windows; }));
}

void write_to_an_absent_reader(Sockets& ends) {
  write_pattern(ends.client, 4 * many_windows, 5);
  expect_pattern(ends.server, 4 * many_windows, 5);
}

// In a dialogue on tcp, the grant for a buffer waits for the answer. Here the answer never comes.
void write_to_a_reader_that_stops_answering(Sockets& ends) {
  for (std::size_t round = 0; round < 12; ++round) {
    write_pattern(ends.client, 50'000, round);
    expect_pattern(ends.server, 50'000, round);
    if (round < 8) {
      write_pattern(ends.server, 50'000, round);
      expect_pattern(ends.client, 50'000, round);
    }
  }
  write_to_an_absent_reader(ends);
}

void close_on_an_absent_reader(Sockets& ends) {
  write_pattern(ends.client, many_windows, 6);
  EXPECT_OK(ends.client.close());
  expect_pattern(ends.server, many_windows, 6);
}

void close_with_nothing_to_send(Sockets& ends) { EXPECT_OK(ends.client.close()); }

void use_a_short_send_queue(BasicSocket& socket) { socket.set_option(socket_option::send_queue_size, 1); }

VERBENA_PEER(progresses_with_no_lease_timer) {
  const Target target = Target::parse(arguments.at(0));
  for (const auto configure : {+[](BasicSocket&) {}, use_a_short_send_queue}) {
    int index = 0;
    for (const auto scenario :
         {read_from_an_absent_writer, read_many_small_writes, select_for_an_absent_writer,
          poll_for_an_absent_writer, count_from_an_absent_writer, write_to_an_absent_reader,
          write_to_a_reader_that_stops_answering, close_on_an_absent_reader, close_with_nothing_to_send}) {
      SCOPED_TRACE(index++);
      Sockets ends = connect_sockets(target, configure);
      exchange_a_few(ends);
      scenario(ends);
      ASSERT_FALSE(::testing::Test::HasFailure());
    }
  }
}

class Progress : public TargetTest {};
VERBENA_ON_EVERY_TARGET(Progress);

TEST_P(Progress, NoDataGrantOrCloseWaitsForTheLease) {
  auto child = ChildProcess::peer("progresses_with_no_lease_timer", {target().to_string()},
                                  {.environment = {"VERBENA_POLLING_LEASE=forever-for-sockets"}});
  EXPECT_EQ(child.wait(), 0);
}

}  // namespace
}  // namespace verbena::test
