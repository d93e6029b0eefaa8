#include "provider/software/shm/messages.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/cancellation.hpp"
#include "base/socket.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software::shm {
namespace {

/// Room for one descriptor. The kernel closes any others that come.
struct alignas(cmsghdr) FileAttachment {
  std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes{};
};

template <std::size_t index = 0>
Message decode_body(std::size_t type, std::span<const std::byte> body) {
  if constexpr (index == std::variant_size_v<Message>) {
    throw_protocol_error("a message of an unknown type");
  } else {
    if (type != index) {
      return decode_body<index + 1>(type, body);
    }
    std::variant_alternative_t<index, Message> message;
    if (body.size() != sizeof message) {
      throw_protocol_error("a message of the wrong size");
    }
    std::ranges::copy(body, reinterpret_cast<std::byte*>(&message));
    return message;
  }
}

}  // namespace

Message decode(std::span<const std::byte> packet) {
  if (packet.empty()) {
    throw_protocol_error("an empty message");
  }
  return decode_body(std::to_integer<std::size_t>(packet.front()), packet.subspan(1));
}

Parameters parameters_with(const PrivateData& private_data) {
  Parameters parameters{.private_data_size = static_cast<std::uint16_t>(private_data.size())};
  std::ranges::copy(private_data.bytes(), parameters.private_data.begin());
  return parameters;
}

PrivateData private_data_of(const Parameters& parameters, std::size_t most) {
  if (parameters.private_data_size > most) {
    throw_protocol_error("too much private data");
  }
  return std::span(parameters.private_data).first(parameters.private_data_size);
}

int send_message(const base::Descriptor& socket, const Message& message, int file) noexcept {
  std::array<std::byte, 1 + sizeof(Message)> packet{static_cast<std::byte>(message.index())};
  // NOLINTNEXTLINE(bugprone-exception-escape): a Message always holds a value.
  const std::size_t size = std::visit(
      [&](const auto& body) {
        std::memcpy(&packet[1], &body, sizeof body);
        return 1 + sizeof body;
      },
      message);
  return send_packet(socket, std::span(packet).first(size), file);
}

int send_packet(const base::Descriptor& socket, std::span<const std::byte> packet, int file) noexcept {
  iovec data{.iov_base = const_cast<std::byte*>(packet.data()), .iov_len = packet.size()};
  FileAttachment attachment;
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  if (file >= 0) {
    // It may arrive as the peer's standard output, for a moment. At the end of a sealed file, writes fail.
    ::lseek(file, 0, SEEK_END);
    header.msg_control = attachment.bytes.data();
    header.msg_controllen = attachment.bytes.size();
    cmsghdr* control = CMSG_FIRSTHDR(&header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof file);
    std::memcpy(CMSG_DATA(control), &file, sizeof file);
  }
  const base::CancellationGuard no_cancel;
  return ::sendmsg(socket.get(), &header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? errno : 0;
}

Received receive_message(const base::Descriptor& socket) {
  std::array<std::byte, 2 + sizeof(Message)> packet{};  // Longer than any, so that too long a one shows.
  iovec data{.iov_base = packet.data(), .iov_len = packet.size()};
  FileAttachment attachment;
  msghdr header{};
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = attachment.bytes.data();
  header.msg_controllen = CMSG_LEN(sizeof(int));

  const base::CancellationGuard no_cancel;
  ssize_t size = ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0 && errno == ECONNRESET) {
    // This only says that the peer left something of ours unread. What it sent is still there.
    size = ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  }
  if (size < 0) {
    if (errno != EAGAIN && !base::is_transient(errno)) {
      throw base::errno_error(errno, "read from the peer's socket");
    }
    return {};  // What waits is still there, and keeps the socket readable.
  }
  Received received{.kind = size == 0 ? Received::Kind::hang_up : Received::Kind::message};
  const cmsghdr* control = CMSG_FIRSTHDR(&header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int))) {
    // A fork before this leaves the child a memfd, which hides nobody's death.
    received.file = base::Descriptor::try_open([control] {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(control), sizeof file);
      return file;
    });
  }
  if (size > 0) {
    received.message = decode(std::span(packet).first(static_cast<std::size_t>(size)));
  }
  return received;
}

}  // namespace verbena::software::shm
