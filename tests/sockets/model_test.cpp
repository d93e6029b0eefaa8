// Runs the same random steps on a pair of verbena's sockets and on a pair of the kernel's, and compares.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <random>

#include "fixture.hpp"

namespace verbena::test {
namespace {

/// What the application sees of one step.
struct Seen {
  enum Ending : std::uint8_t { fine, would_block, end_of_stream, failed };

  std::vector<std::byte> bytes{};
  Ending ending = fine;

  bool operator==(const Seen&) const = default;
};

class KernelPair {
 public:
  KernelPair() {
    const int listener = open();
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = SocketAddress::loopback(AddressFamily::ipv4).to_native(storage);
    EXPECT_EQ(
        ::bind(listener, address, length) | ::listen(listener, 1) | ::getsockname(listener, address, &length),
        0);
    ends_[0] = open();
    EXPECT_EQ(::connect(ends_[0], address, length), 0);
    ends_[1] = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    ::close(listener);
  }
  KernelPair(const KernelPair&) = delete;
  KernelPair& operator=(const KernelPair&) = delete;
  ~KernelPair() {
    ::close(ends_[0]);
    ::close(ends_[1]);
  }

  Seen write(std::size_t side, std::span<const std::byte> bytes) {
    const ssize_t count = ::send(ends_.at(side), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return {.ending = count == std::ssize(bytes) ? Seen::fine : Seen::failed};
  }

  Seen read(std::size_t side, std::size_t size, bool waits) {
    Seen seen{.bytes = std::vector<std::byte>(size)};
    const ssize_t count = ::recv(ends_.at(side), seen.bytes.data(), size, waits ? MSG_WAITALL : MSG_DONTWAIT);
    if (count < 0) {
      return {.ending = errno == EAGAIN ? Seen::would_block : Seen::failed};
    }
    seen.bytes.resize(static_cast<std::size_t>(count));
    seen.ending = seen.bytes.size() < size ? Seen::end_of_stream : Seen::fine;
    return seen;
  }

  void shutdown(std::size_t side, Shutdown which) {
    ::shutdown(ends_.at(side), which == Shutdown::read ? SHUT_RD : SHUT_WR);
  }

 private:
  static int open() {
    const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const timeval timeout{.tv_sec = patience.count(), .tv_usec = 0};
    const int large = 1 << 20;
    ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &large, sizeof large);
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &large, sizeof large);
    return socket;
  }

  std::array<int, 2> ends_{-1, -1};
};

Seen::Ending ending_of(IoResult result) {
  if (result.code() == Errc::timed_out) {
    return Seen::would_block;
  }
  return result ? Seen::fine : (result.is_end_of_stream() ? Seen::end_of_stream : Seen::failed);
}

class Comparison {
 public:
  /// Both kinds of socket take this much without a reader, so one thread can play both sides.
  static constexpr std::size_t most_unread = 60'000;

  Comparison(const Target& target, std::uint64_t seed) : random_(seed) {
    ours_ = connect_sockets(target, [&](BasicSocket& socket) {
      socket.set_option(socket_option::send_queue_size, static_cast<int>(size_up_to(400)));
      socket.set_option(socket_option::receive_queue_size, static_cast<int>(size_up_to(400)));
      socket.set_option(socket_option::receive_buffer_size, static_cast<int>(size_up_to(200'000) + 2000));
      socket.set_option(socket_option::send_buffer_size,
                        static_cast<int>(most_unread + size_up_to(most_unread)));
    });
  }

  void step() {
    const std::size_t side = random_() % 2;
    const std::uint64_t choice = random_() % 400;
    if (choice == 0) {
      shutdown(side, Shutdown::write);
    } else if (choice == 1 && ways_.at(1 - side).unread == 0) {
      shutdown(side, Shutdown::read);  // Linux would still hand out data that is there, or comes later.
    } else if (choice < 220) {
      write(side, size_up_to(most_unread));
    } else {
      read(side, size_up_to(most_unread));
    }
  }

  void finish() {
    for (const std::size_t side : {0U, 1U}) {
      shutdown(side, Shutdown::write);
      read(1 - side, most_unread + 1);
    }
    EXPECT_OK(ours_.client.close());
    EXPECT_OK(ours_.server.close());
  }

 private:
  /// The stream that one side writes.
  struct Way {
    std::size_t unread = 0;
    bool writer_shut = false;
    bool reader_shut = false;
  };

  /// Small sizes are as likely as large ones.
  std::size_t size_up_to(std::size_t most) {
    const std::size_t bound = std::max<std::size_t>(most >> (random_() % 16), 1);
    return 1 + (random_() % bound);
  }
  Socket& ours(std::size_t side) { return side == 0 ? ours_.client : ours_.server; }

  void write(std::size_t side, std::size_t size) {
    Way& way = ways_.at(side);
    if (way.unread + size > most_unread || way.reader_shut) {
      return;
    }
    const std::vector<std::byte> bytes = make_pattern(size, random_());
    const Seen seen{.ending = ending_of(ours(side).write_all(bytes, patience))};
    ASSERT_TRUE(seen == kernel_.write(side, bytes)) << "a write of " << size << " ended in " << +seen.ending;
    way.unread += seen.ending == Seen::fine ? size : 0;
  }

  void read(std::size_t side, std::size_t size) {
    Way& way = ways_.at(1 - side);
    const bool ends = way.writer_shut || way.reader_shut;
    const bool waits = ends || way.unread != 0;
    Seen seen{.bytes = std::vector<std::byte>(ends || !waits ? size : std::min(size, way.unread))};
    const Seen expected = kernel_.read(side, seen.bytes.size(), waits);
    const IoResult result = ours(side).read_exactly(seen.bytes, waits ? patience : 0s);
    seen.bytes.resize(result.count());
    ASSERT_EQ(ending_of(result), expected.ending);
    ASSERT_TRUE(same_bytes(seen.bytes, expected.bytes));
    way.unread -= result.count();
  }

  void shutdown(std::size_t side, Shutdown which) {
    ours(side).shutdown(which);
    kernel_.shutdown(side, which);
    (which == Shutdown::write ? ways_.at(side).writer_shut : ways_.at(1 - side).reader_shut) = true;
  }

  std::mt19937_64 random_;
  Sockets ours_;
  KernelPair kernel_;
  std::array<Way, 2> ways_{};
};

class Model : public TargetTest {};
VERBENA_ON_EVERY_TARGET(Model);

TEST_P(Model, RandomReadsWritesAndShutdownsAgreeWithKernelTcp) {
  const std::uint64_t seed = random_seed();
  for (std::size_t round = 0; round <= scaled(10) && !HasFailure(); ++round) {
    Comparison comparison(target(), seed + round);
    for (int step = 0; step < 500 && !HasFailure(); ++step) {
      comparison.step();
    }
    comparison.finish();
  }
}

}  // namespace
}  // namespace verbena::test
