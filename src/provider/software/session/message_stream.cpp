#include "provider/software/session/message_stream.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/bytes.hpp"
#include "base/kernel.hpp"
#include "base/logging.hpp"
#include "base/socket.hpp"
#include "provider/software/session/names.hpp"

namespace verbena::software {
namespace {

constexpr std::string_view reaching = "reach the peer";
constexpr std::string_view magic = "verbena";
/// A peer that is stopped gets a few messages for each line. This is for one that asks and never reads.
constexpr std::size_t most_backlog = std::size_t{64} << 20U;

/// A message header with room for one descriptor. The kernel closes any others that come.
struct Parcel {
  Parcel(void* bytes, std::size_t size) noexcept : data{.iov_base = bytes, .iov_len = size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec data;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

bool MessageStream::may_be_greeting(std::span<const std::byte> bytes) noexcept {
  return std::memcmp(bytes.data(), magic.data(), std::min(bytes.size(), magic.size())) == 0;
}

MessageStream::MessageStream(base::Descriptor socket, std::uint32_t service) : socket_(std::move(socket)) {
  std::memcpy(greeting_.data(), magic.data(), magic.size());
  std::ranges::copy(base::pack(std::uint8_t{shm::layout_version}, service), &greeting_[magic.size()]);
  unsent_.push_back(
      {.bytes = {reinterpret_cast<const char*>(greeting_.data()), greeting_.size()}, .is_message = false});
}

std::size_t MessageStream::write(std::string_view bytes, int file) noexcept {
  Parcel parcel(const_cast<char*>(bytes.data()), bytes.size());
  if (file >= 0) {
    // It may arrive as the peer's standard output, for a moment. At the end of a sealed file, writes fail.
    ::lseek(file, 0, SEEK_END);
    cmsghdr* const control = CMSG_FIRSTHDR(&parcel.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof file);
    std::memcpy(CMSG_DATA(control), &file, sizeof file);
  } else {
    parcel.header.msg_controllen = 0;
  }
  const ssize_t sent =
      base::uncancelled(::sendmsg, socket_.get(), &parcel.header, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0 || errno == EAGAIN) {
    obstacle_ = sent == std::ssize(bytes) ? Obstacle::none : Obstacle::no_room;
    return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
  }
  if (errno == ETOOMANYREFS || base::is_transient(errno)) {
    obstacle_ = Obstacle::shortage;
    return 0;
  }
  // The peer has gone. What it sent is still to be read, and reading then finds the end.
  write_failure_ = write_failure_ != 0 ? write_failure_ : errno;
  obstacle_ = Obstacle::none;
  return bytes.size();
}

void MessageStream::write_or_queue(std::string_view bytes, int file) {
  const std::size_t sent = unsent_.empty() ? write(bytes, file) : 0;
  if (sent == bytes.size()) {
    return;
  }
  base::Descriptor copy = base::Descriptor::duplicate(sent == 0 ? file : -1);
  if (sent == 0 && file >= 0 && !copy) {
    base::throw_errno("send a file to the peer");
  }
  if (backlog_ > most_backlog) {
    throw Error(Errc::peer_stalled, reaching, "it does not read what it has asked for");
  }
  unsent_.push_back({.bytes = std::string(bytes.substr(sent)), .file = std::move(copy)});
  backlog_ += bytes.size() - sent;
}

void MessageStream::send(const Message& message, int file, bool more) noexcept {
  if (failure_ || !socket_) {
    return;
  }
  try {
    Encoded encoded;
    encode(message, encoded);
    if (more && file < 0 && encoded.size() <= kept_.size() - kept_size_) {
      std::memcpy(&kept_[kept_size_], encoded.data(), encoded.size());
      kept_size_ += encoded.size();
      return;
    }
    push();
    if (!failure_ && socket_) {
      write_or_queue({encoded.data(), encoded.size()}, file);
    }
  } catch (...) {
    fail(base::current_error(reaching));
  }
}

void MessageStream::push() noexcept {
  try {
    if (const std::size_t size = std::exchange(kept_size_, 0); size != 0 && !failure_ && socket_) {
      write_or_queue({kept_.data(), size}, -1);
    }
  } catch (...) {
    fail(base::current_error(reaching));
  }
}

void MessageStream::flush() noexcept {
  while (!unsent_.empty()) {
    Unsent& first = unsent_.front();
    const std::size_t sent = write(first.bytes, first.file.get());
    backlog_ -= first.is_message ? sent : 0;
    if (sent != first.bytes.size()) {
      first.bytes.erase(0, sent);
      if (sent != 0) {
        first.file.reset();
      }
      return;
    }
    unsent_.pop_front();
  }
}

std::size_t MessageStream::receive(std::span<std::byte> bytes) {
  Parcel parcel(bytes.data(), bytes.size());
  const base::CancellationGuard no_cancel;
  ssize_t size = ::recvmsg(socket_.get(), &parcel.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0 && errno == ECONNRESET) {
    // On a Unix socket this only says that the peer left something of ours unread. What it sent is still
    // there.
    size = ::recvmsg(socket_.get(), &parcel.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  }
  if (size < 0 && (errno == EAGAIN || base::is_transient(errno))) {
    return 0;
  }
  if (size <= 0) {
    const int cause = size < 0 ? errno : write_failure_;
    throw cause == 0 || cause == EPIPE || cause == ECONNRESET
        ? Error(Errc::connection_reset, reaching, "the peer's process has ended")
        : base::errno_error(cause, reaching);
  }
  const cmsghdr* const control = CMSG_FIRSTHDR(&parcel.header);
  const bool has_file =
      control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int));
  if (has_file || (parcel.header.msg_flags & MSG_CTRUNC) != 0) {
    int number = -1;
    if (has_file) {
      std::memcpy(&number, CMSG_DATA(control), sizeof number);
    }
    // A fork before this leaves the child a memfd, which hides nobody's death.
    base::Descriptor file = base::Descriptor::try_open([number] { return number; });
    if (file_count_ == files_.size()) {
      shm::throw_protocol_error("a file that belongs to no message");
    }
    files_.at(file_count_++) = std::move(file);
  }
  return static_cast<std::size_t>(size);
}

void MessageStream::check_greeting(std::span<const std::byte> theirs) {
  if (may_be_greeting(theirs) && theirs[magic.size()] != greeting_[magic.size()]) {
    base::log(LogLevel::warning, "{}", names::release_mismatch);
    throw Error(Errc::refused, reaching, names::release_mismatch);
  }
  if (!std::ranges::equal(theirs, greeting_)) {
    throw Error(Errc::refused, reaching, "something else listens on that TCP port");
  }
  is_greeted_ = true;
}

bool MessageStream::read(const std::function<void(Message)>& take) noexcept {
  if (failure_ || !socket_) {
    return false;
  }
  const bool was_short = std::exchange(is_short_of_memory_, false);
  std::span<const std::byte> rest;
  try {
    // A greeting or a message that is incomplete leaves room.
    const std::size_t size = was_short ? 0 : receive(std::span(input_).subspan(input_size_));
    rest = std::span(input_).first(input_size_ += size);
    if (!is_greeted_ && rest.size() >= greeting_size) {
      check_greeting(rest.first(greeting_size));
      rest = rest.subspan(greeting_size);
    }
    for (std::span<const std::byte> after = rest;
         std::optional<Message> message = is_greeted_ ? decode(after) : std::nullopt; rest = after) {
      take(std::move(*message));
    }
    keep(rest);
    return size != 0;
  } catch (const std::bad_alloc&) {
    constexpr std::chrono::milliseconds patience{50};
    short_since_ = was_short ? short_since_ : Clock::now();
    is_short_of_memory_ = !rest.empty() && Clock::now() - short_since_ < patience;
    is_short_of_memory_ ? keep(rest) : fail(base::out_of_memory_error());
  } catch (...) {
    fail(base::current_error(reaching));
  }
  return false;
}

void MessageStream::keep(std::span<const std::byte> rest) noexcept {
  std::memmove(input_.data(), rest.data(), input_size_ = rest.size());
}

base::Descriptor MessageStream::take_file() noexcept {
  file_count_ -= file_count_ != 0 ? 1 : 0;
  return std::exchange(files_[0], std::move(files_[1]));
}

void MessageStream::fail(const Error& error) noexcept {
  failure_ = error;
  kernel::shutdown(socket_.get(), SHUT_RDWR);
}

void MessageStream::close() noexcept {
  socket_.reset();
  unsent_.clear();
  files_ = {};
  backlog_ = 0;
}

}  // namespace verbena::software
