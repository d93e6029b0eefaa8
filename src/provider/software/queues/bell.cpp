#include "provider/software/queues/bell.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/kernel.hpp"
#include "base/random.hpp"

namespace verbena::software {
namespace {

struct Ring {
  Bell::Secret secret;
  Bell::Token token;
};

class BellAddress {
 public:
  explicit BellAddress(Bell::Name name) noexcept {
    constexpr std::string_view prefix = "verbena/bell/";
    char* const digits = std::ranges::copy(prefix, &native_.sun_path[1]).out;
    size_ = static_cast<socklen_t>(std::to_chars(digits, std::end(native_.sun_path), name, 16).ptr -
                                   reinterpret_cast<char*>(&native_));
  }

  [[nodiscard]] const sockaddr* native() const noexcept {
    return reinterpret_cast<const sockaddr*>(&native_);
  }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un native_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_;
};

base::Descriptor open_datagram_socket() {
  return base::Descriptor::open(
      "open a Unix socket",
      [] { return kernel::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); },
      base::Numbering::aside);
}

struct Ringer {
  base::Descriptor socket = open_datagram_socket();
  Bell::Secret secret = base::random_nonzero<Bell::Secret>();
};

bool send_ring(const base::Descriptor& socket, Bell::Name name, const Ring& ring) noexcept {
  const BellAddress address(name);
  const base::CancellationGuard no_cancel;
  return ::sendto(socket.get(), &ring, sizeof ring, MSG_NOSIGNAL, address.native(), address.size()) > 0;
}

}  // namespace

Bell::Bell() : socket_(open_datagram_socket()) {
  constexpr std::string_view operation = "open a Unix socket";
  std::array<sock_filter, 4> steps{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(Ring, secret)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, ntohl(own_secret())},
                                    {BPF_RET | BPF_K, 0, 0, sizeof(Ring)},
                                    {BPF_RET | BPF_K, 0, 0, 0}}};
  const sock_fprog filter{.len = steps.size(), .filter = steps.data()};
  base::check_call(kernel::setsockopt(socket_.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter),
                   operation);
  while (name_ == nobody) {
    const Name name = base::random_nonzero<Name>() | (1U << 31U);
    if (const BellAddress address(name); kernel::bind(socket_.get(), address.native(), address.size()) == 0) {
      name_ = name;
    } else if (errno != EADDRINUSE) {
      base::throw_errno(operation);
    }
  }
}

std::span<const Bell::Token> Bell::take(std::span<Token> storage) const noexcept {
  constexpr std::size_t most_at_once = 16;  // More than the kernel keeps for a socket by default.
  std::array<Ring, most_at_once> rings;
  std::array<iovec, most_at_once> places;
  std::array<mmsghdr, most_at_once> headers{};
  const std::size_t room = std::min(storage.size(), most_at_once);
  for (std::size_t index = 0; index < room; ++index) {
    places[index] = {.iov_base = &rings[index], .iov_len = sizeof(Ring)};
    headers[index].msg_hdr.msg_iov = &places[index];
    headers[index].msg_hdr.msg_iovlen = 1;
  }
  const base::CancellationGuard no_cancel;
  const auto count = static_cast<std::size_t>(
      std::max(::recvmmsg(socket_.get(), headers.data(), static_cast<unsigned>(room), 0, nullptr), 0));
  std::ranges::transform(std::span(rings).first(count), storage.begin(), &Ring::token);
  return storage.first(count);
}

// It rings from its own socket, which no stopped peer can have filled. If that is full, it is readable.
// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has made the secret.
void Bell::ring() const noexcept { send_ring(socket_, name_, {.secret = own_secret(), .token = 0}); }

bool Bell::ring(Name name, Secret secret, Token token) noexcept try {
  return send_ring(base::per_process<Ringer>().socket, name, {.secret = secret, .token = token});
} catch (const std::exception&) {
  return false;
}

Bell::Secret Bell::own_secret() { return base::per_process<Ringer>().secret; }

}  // namespace verbena::software
