// The calls that move an rsocket's bytes: in its stream, and straight to mapped memory.

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <climits>

#include "dropin/rsocket/waiting.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

using Direction = Rsocket::Direction;

/// To the program's ThreadSanitizer, what comes before a send happens before what follows a receive.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): only its address is used.
constinit char rsocket_transfers = 0;

/// What is left of a call's buffers.
template <typename Byte>
class Pieces {
 public:
  explicit Pieces(std::span<const iovec> all) noexcept : rest_(all) {}

  void check() const {
    if (rest_.size() > IOV_MAX || (!rest_.empty() && rest_.data() == nullptr)) {
      refuse(EINVAL, "the list of buffers is NULL, or its length is not within 0 and {}", IOV_MAX);
    }
  }

  [[nodiscard]] std::size_t done() const noexcept { return done_; }

  /// The first few, none of which is empty.
  std::span<const std::span<Byte>> front() noexcept {
    while (!rest_.empty() && offset_ >= rest_.front().iov_len) {
      offset_ -= rest_.front().iov_len;
      rest_ = rest_.subspan(1);
    }
    std::size_t count = 0;
    for (auto piece = rest_.begin(); piece != rest_.end() && count < batch_.size(); ++piece) {
      if (piece->iov_len != 0) {
        batch_[count] =
            std::span(static_cast<Byte*>(piece->iov_base), piece->iov_len).subspan(count == 0 ? offset_ : 0);
        ++count;
      }
    }
    return {batch_.data(), count};
  }

  /// Runs `move(buffers)` until all are done, or it fails or moves nothing. Returns how that ended: with
  /// Errc::timed_out for nothing. A call that does not need to `fill` them stops at the first that is short.
  template <typename Move>
  Errc feed(bool fills, Move move) {
    for (auto buffers = front(); !buffers.empty(); buffers = front()) {
      const IoResult moved = move(buffers);
      done_ += moved.count();
      offset_ += moved.count();
      if (!moved || moved.count() == 0) {
        return moved ? Errc::timed_out : moved.code();
      }
      if (!fills && moved.count() < buffers.front().size()) {
        break;
      }
    }
    return Errc::none;
  }

 private:
  std::span<const iovec> rest_;
  std::size_t offset_ = 0;  // From the start of rest_.
  std::size_t done_ = 0;
  std::array<std::span<Byte>, 8> batch_{};
};

/// The `errno` for what stopped a transfer.
int errno_of_transfer(Rsocket& socket, Errc code) {
  switch (code) {
    case Errc::timed_out:
      return EAGAIN;
    case Errc::not_connected:
      return socket.role == Rsocket::Role::connection ? EAGAIN : ENOTCONN;
    case Errc::closed:
      if (socket.is_closed) {
        return EBADF;
      }
      return socket.role == Rsocket::Role::connection ? EPIPE : ENOTCONN;
    case Errc::disconnected:
      return ECONNRESET;  // As in rdma-core, which raises no SIGPIPE either.
    default:
      const int failure = socket.failure();
      return failure != 0 ? failure : errno_of(code);
  }
}

/// Runs the blocking call of a transfer. Once it has moved something, that is its result, however it ends.
template <typename Byte, typename Try>
ssize_t transfer(const char* call, int number, std::span<const iovec> all, int flags, Try attempt) {
  constexpr Direction direction = std::is_const_v<Byte> ? Direction::out : Direction::in;
  Pieces<Byte> pieces(all);
  const ssize_t result = blocking_call(call, number, direction, flags, [&](Rsocket& socket) {
    pieces.check();
    if ((flags & MSG_OOB) != 0) {
      refuse(EOPNOTSUPP, "rsockets have no urgent data");
    }
    return attempt(socket, pieces);
  });
  return pieces.done() != 0 ? static_cast<ssize_t>(pieces.done()) : result;
}

ssize_t receive_pieces(int number, std::span<const iovec> all, int flags) {
  const bool peeks = (flags & MSG_PEEK) != 0;
  const bool fills = (flags & MSG_WAITALL) != 0 && !peeks;
  const ssize_t result = transfer<std::byte>("rrecv", number, all, flags, [&](Rsocket& socket, auto& pieces) {
    const Errc code = pieces.feed(fills, [&](auto buffers) {
      if (peeks) {
        return sockets::peek(socket.stream, buffers.front(), pieces.done());
      }
      return buffers.size() == 1 ? socket.stream.read(buffers.front()) : socket.stream.read(buffers);
    });
    const bool has_some = pieces.done() != 0;
    if (socket.has_edge_watch && (code == Errc::timed_out || (has_some && socket.stream.available() == 0))) {
      socket.expect_edge(Direction::in);
    }
    if (code == Errc::none || code == Errc::disconnected || (has_some && !fills)) {
      return Attempt{static_cast<ssize_t>(pieces.done())};
    }
    return Attempt::failed(errno_of_transfer(socket, code));
  });
  base::take_for_sanitizer(&rsocket_transfers);
  return result;
}

/// `write(socket, buffers, done)` takes some of the buffers.
template <typename Write>
ssize_t write_pieces(const char* call, int number, std::span<const iovec> all, int flags, Write write) {
  base::publish_for_sanitizer(&rsocket_transfers);
  return transfer<const std::byte>(call, number, all, flags, [&](Rsocket& socket, auto& pieces) {
    const Errc code = pieces.feed(true, [&](auto buffers) { return write(socket, buffers, pieces.done()); });
    if (code == Errc::timed_out) {
      socket.expect_edge(Direction::out);
    }
    return code == Errc::none ? Attempt{static_cast<ssize_t>(pieces.done())}
                              : Attempt::failed(errno_of_transfer(socket, code));
  });
}

ssize_t send_pieces(int number, std::span<const iovec> all, int flags) {
  return write_pieces("rsend", number, all, flags, [](Rsocket& socket, auto buffers, std::size_t /*done*/) {
    return buffers.size() == 1 ? socket.stream.write(buffers.front()) : socket.stream.write(buffers);
  });
}

int refuse_call(const char* call, int failure, const char* why) noexcept {
  return system_call(call, [&] { refuse(failure, "{}", why); });
}

/// Repeats `step(socket)` until it returns true. In rdma-core these calls never wait, so programs expect
/// neither EAGAIN nor EINTR of them. Here they wait for a place in the send queue, which needs no call of the
/// peer's.
template <typename Step>
bool mapping_call(const char* call, int number, Step step) {
  for (std::shared_ptr<Rsocket> socket;;) {
    bool is_done = false;
    const int refusal = status_call(call, [&] {
      socket = socket ? socket : file_as<Rsocket>(number);
      if (!socket->stream.is_connected()) {
        refuse(EINVAL, "the socket is not connected");
      }
      is_done = step(*socket);
    });
    if (refusal != 0 || is_done) {
      return is_done;
    }
    if (!BlockingWait(call, number, Direction::out).until_ready(socket) && errno != EINTR &&
        errno != EAGAIN) {
      return false;
    }
  }
}

}  // namespace

extern "C" {

ssize_t rrecv(int number, void* bytes, std::size_t size, int flags) {
  return receive_pieces(number, {{iovec{bytes, size}}}, flags);
}

ssize_t rread(int number, void* bytes, std::size_t size) { return rrecv(number, bytes, size, 0); }

ssize_t rreadv(int number, const iovec* pieces, int count) {
  return receive_pieces(number, {pieces, static_cast<unsigned>(count)}, 0);
}

ssize_t rrecvmsg(int number, msghdr* message, int flags) {
  if (message == nullptr) {
    return refuse_call("rrecvmsg", EINVAL, "the message is NULL");
  }
  message->msg_namelen = 0;
  message->msg_controllen = 0;
  message->msg_flags = 0;
  return receive_pieces(number, {message->msg_iov, message->msg_iovlen}, flags);
}

ssize_t rrecvfrom(int number, void* bytes, std::size_t size, int flags, sockaddr* source,
                  socklen_t* source_size) {
  const ssize_t count = rrecv(number, bytes, size, flags);
  if (count > 0 && source != nullptr) {
    rgetpeername(number, source, source_size);  // If it fails, the bytes have been read all the same.
  }
  return count;
}

ssize_t rsend(int number, const void* bytes, std::size_t size, int flags) {
  return send_pieces(number, {{iovec{const_cast<void*>(bytes), size}}}, flags);
}

ssize_t rwrite(int number, const void* bytes, std::size_t size) { return rsend(number, bytes, size, 0); }

ssize_t rwritev(int number, const iovec* pieces, int count) {
  return send_pieces(number, {pieces, static_cast<unsigned>(count)}, 0);
}

ssize_t rsendmsg(int number, const msghdr* message, int flags) {
  if (message == nullptr) {
    return refuse_call("rsendmsg", EINVAL, "the message is NULL");
  }
  if (message->msg_control != nullptr && message->msg_controllen != 0) {
    return refuse_call("rsendmsg", EOPNOTSUPP, "rsockets carry no control messages");
  }
  return send_pieces(number, {message->msg_iov, message->msg_iovlen}, flags);
}

ssize_t rsendto(int number, const void* bytes, std::size_t size, int flags, const sockaddr* to,
                socklen_t to_size) {
  if (to != nullptr || to_size != 0) {
    return refuse_call("rsendto", EISCONN, "a stream socket takes no destination");
  }
  return rsend(number, bytes, size, flags);
}

off_t riomap(int number, void* bytes, std::size_t size, int protection, int /*flags*/, off_t offset) {
  const off_t start = offset != -1 ? offset : static_cast<off_t>(reinterpret_cast<std::uintptr_t>(bytes));
  const bool is_mapped = mapping_call("riomap", number, [&](Rsocket& socket) {
    if ((protection & ~PROT_WRITE) != 0 || size == 0 || size > UINT32_MAX) {
      refuse(EINVAL, "it takes PROT_WRITE or PROT_NONE, and from 1 byte to less than 4 GiB");
    }
    return sockets::map_memory(socket.stream, {&required(static_cast<std::byte*>(bytes)), size},
                               static_cast<std::uint64_t>(start), protection == PROT_WRITE);
  });
  return is_mapped ? start : -1;
}

int riounmap(int number, void* bytes, std::size_t size) {
  const auto unmap = [&](Rsocket& socket) {
    return sockets::unmap_memory(socket.stream, {static_cast<std::byte*>(bytes), size});
  };
  return mapping_call("riounmap", number, unmap) ? 0 : -1;
}

std::size_t riowrite(int number, const void* bytes, std::size_t size, off_t offset, int flags) {
  bool is_unmapped = false;
  const auto write = [&](Rsocket& socket, auto buffers, std::size_t done) {
    const std::uint64_t place = static_cast<std::uint64_t>(offset) + done;
    const IoResult written = sockets::write_mapped(socket.stream, buffers.front(), place);
    is_unmapped = written.code() == Errc::invalid_argument;
    if (is_unmapped) {
      refuse(EINVAL, "the peer has mapped nothing at offset {}", place);
    }
    return written;
  };
  const ssize_t count =
      write_pieces("riowrite", number, {{iovec{const_cast<void*>(bytes), size}}}, flags, write);
  return static_cast<std::size_t>(is_unmapped && count < 0 ? 0
                                                           : count);  // To rdma-core that is a short write.
}

}  // extern "C"

}  // namespace verbena::dropin
