#include "provider/software/iwarp/output.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/cancellation.hpp"
#include "base/kernel.hpp"
#include "base/socket.hpp"

namespace verbena::software::iwarp {

void Output::roll_back() noexcept {
  while (hole_count_ > 0 && holes_[hole_count_ - 1].at >= end()) {
    --hole_count_;
  }
}

void Output::append(Bytes bytes) noexcept { commit(std::ranges::copy(bytes, end()).out); }

bool Output::flush(Push push) noexcept {
  if (is_empty()) {
    return error_ == 0;
  }
  // A full socket takes crumbs long before it is writable, and the rest of each batch would be copied.
  if (blocked_ && !is_writable()) {
    return false;
  }
  const std::ptrdiff_t sent = error_ == 0 ? send_batch(push) : 0;
  if (sent < 0 && errno != EAGAIN && !base::is_transient(errno)) {
    error_ = errno;
    // Not every error breaks the socket: an unreadable source does not. This ends the input too.
    kernel::shutdown(socket_, SHUT_RDWR);
  }
  begin_ += static_cast<std::size_t>(std::max<std::ptrdiff_t>(sent, 0));
  const bool was_blocked = std::exchange(blocked_, begin_ != end_ && error_ == 0);
  if (blocked_) {
    fill_holes();
    batch_size_ = smallest_batch;
  } else {
    if (end_ >= batch_size_ && !was_blocked) {
      batch_size_ = std::min(2 * batch_size_, largest_batch);
    }
    begin_ = end_ = 0;
    bytes_.release();
  }
  hole_count_ = 0;
  return !blocked_ && error_ == 0;
}

void Output::keep_batches_apart() noexcept { extra_flags_ = MSG_EOR; }

void Output::trim() noexcept {
  if (is_empty()) {
    bytes_.trim();
  }
}

bool Output::is_writable() const noexcept {
  pollfd socket{.fd = socket_, .events = POLLOUT, .revents = 0};
  const base::CancellationGuard no_cancel;
  return ::poll(&socket, 1, 0) > 0;
}

std::ptrdiff_t Output::send_batch(Push push) noexcept {
  const base::CancellationGuard no_cancel;
  const int flags = MSG_NOSIGNAL | extra_flags_ | (push == Push::later ? MSG_MORE : 0);
  std::byte* next = bytes_.hold() + begin_;
  if (hole_count_ == 0) {
    return ::send(socket_, next, end_ - begin_, flags);
  }
  std::array<iovec, (2 * max_holes) + 1> pieces;
  std::size_t count = 0;
  for (const Hole& hole : std::span(holes_).first(hole_count_)) {
    pieces[count++] = {next, static_cast<std::size_t>(hole.at - next)};
    pieces[count++] = {const_cast<std::byte*>(hole.source.data()), hole.source.size()};
    next = hole.at + hole.source.size();
  }
  pieces[count++] = {next, static_cast<std::size_t>(end() - next)};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = count;
  return ::sendmsg(socket_, &message, flags);
}

void Output::fill_holes() noexcept {
  for (const Hole& hole : std::span(holes_).first(hole_count_)) {
    if (hole.at + hole.source.size() > bytes_.hold() + begin_) {
      std::ranges::copy(hole.source, hole.at);
    }
  }
}

}  // namespace verbena::software::iwarp
