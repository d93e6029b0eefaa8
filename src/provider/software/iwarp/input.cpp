#include "provider/software/iwarp/input.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/cancellation.hpp"
#include "base/socket.hpp"

namespace verbena::software::iwarp {

Input::Read Input::read(std::size_t size) noexcept {
  std::byte* const front = bytes_.hold();
  const std::size_t kept = pending_.size();
  if (kept != 0 && pending_.data() != front) {
    std::memmove(front, pending_.data(), kept);
  }
  const base::CancellationGuard no_cancel;
  const std::size_t received = note_result(::recv(socket_, front + kept, size, 0));
  pending_ = {front, kept + received};
  return {.buffered = received};
}

Input::Read Input::read(std::span<iovec> pieces, std::size_t size) noexcept {
  std::size_t direct = 0;
  for (const iovec& piece : pieces.first(pieces.size() - 1)) {
    direct += piece.iov_len;
  }
  pieces.back() = {bytes_.hold(), size};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const base::CancellationGuard no_cancel;
  const std::size_t received = note_result(::recvmsg(socket_, &message, 0));
  const std::size_t placed = std::min(received, direct);
  pending_ = {bytes_.hold(), received - placed};
  return {.placed = placed, .buffered = pending_.size()};
}

void Input::discard() noexcept {
  pending_ = {};
  const base::CancellationGuard no_cancel;
  note_result(::recv(socket_, bytes_.hold(), capacity, MSG_TRUNC));
}

void Input::pause() noexcept {
  if (pending_.empty()) {
    bytes_.release();
  }
}

void Input::trim() noexcept {
  if (pending_.empty()) {
    bytes_.trim();
  }
}

std::size_t Input::note_result(std::ptrdiff_t result) noexcept {
  if (result > 0) {
    return static_cast<std::size_t>(result);
  }
  if (result == 0) {
    ended_ = true;
  } else if (errno != EAGAIN && !base::is_transient(errno)) {
    ended_ = true;
    error_ = errno;
  }
  return 0;
}

}  // namespace verbena::software::iwarp
