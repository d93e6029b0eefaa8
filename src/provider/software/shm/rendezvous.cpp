#include "provider/software/shm/rendezvous.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <fstream>

#include "base/cancellation.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software::shm {
namespace {

class AbstractName {
 public:
  explicit AbstractName(std::string_view address) {
    native_.sun_family = AF_UNIX;
    // Not format_to_n: clang and GCC mangle its helper differently, and libfmt 9 has only GCC's.
    const std::size_t length = fmt::format("verbena/shm{}/{}", layout_version, address)
                                   .copy(&native_.sun_path[1], sizeof native_.sun_path - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  [[nodiscard]] const sockaddr* native() const noexcept {
    return reinterpret_cast<const sockaddr*>(&native_);
  }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un native_{};
  socklen_t size_;
};

std::string both_families(std::uint16_t port) { return fmt::format("*:{}", port); }

std::string name_in(PortSpace space, const std::string& address) {
  return (space == PortSpace::datagram ? "udp/" : space == PortSpace::queue_pairs ? "qp/" : "") + address;
}

int unix_socket() noexcept { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

base::Descriptor open_unix_socket() { return base::Descriptor::open("open a Unix socket", unix_socket); }

/// A user namespace shows all the users that it does not map as one, `nobody`. Only the first maps them all.
bool names_one_user(uid_t user) noexcept {
  constexpr uid_t nobody = 65'534;
  constexpr ino_t first_namespace = 0xEFFF'FFFD;  // Fixed by the kernel.
  struct stat space{};
  return user != nobody || (::stat("/proc/self/ns/user", &space) == 0 && space.st_ino == first_namespace);
}

}  // namespace

base::Descriptor bind_name(PortSpace space, const SocketAddress& address, bool ipv6_only) {
  const bool dual = address.is_wildcard() && address.family() == AddressFamily::ipv6 && !ipv6_only;
  const AbstractName name(name_in(space, dual ? both_families(address.port()) : address.to_string()));
  const std::string operation = "bind to " + address.to_string();
  base::Descriptor socket = open_unix_socket();
  base::check_call(::bind(socket.get(), name.native(), name.size()), operation);
  return socket;
}

ConnectResult connect_by_name(PortSpace space, const SocketAddress& destination, base::Descriptor& socket) {
  const base::CancellationGuard no_cancel;
  ConnectResult result = ConnectResult::no_listener;
  for (const std::string& address :
       {destination.to_string(),
        SocketAddress::wildcard(destination.family(), destination.port()).to_string(),
        both_families(destination.port())}) {
    const AbstractName name(name_in(space, address));
    base::Descriptor candidate = open_unix_socket();
    if (::connect(candidate.get(), name.native(), name.size()) != 0) {
      if (errno == EAGAIN) {
        return ConnectResult::backlog_full;
      }
    } else if (is_same_user(candidate)) {
      socket = std::move(candidate);
      return ConnectResult::connected;
    } else {
      result = ConnectResult::other_user;
    }
  }
  return result;
}

bool claim_addresses(const base::Descriptor& socket, const SocketAddress& local,
                     const SocketAddress& remote) {
  // The local host comes last, since a very long name is cut short.
  const AbstractName name(fmt::format("{}/{}/{}", local.port(), remote.to_string(), local.host()));
  return ::bind(socket.get(), name.native(), name.size()) == 0 || errno != EADDRINUSE;
}

bool are_claimed(const SocketAddress& local, const SocketAddress& remote) {
  return !claim_addresses(base::Descriptor::try_open(unix_socket), local, remote);
}

base::Descriptor join_group(std::string_view group, std::uint32_t number) {
  const AbstractName name(fmt::format("group/{}/{}", group, number));
  base::Descriptor socket = open_unix_socket();
  base::check_call(::bind(socket.get(), name.native(), name.size()), "join a multicast group");
  return socket;
}

std::vector<std::uint32_t> members_of(std::string_view group) {
  const std::string prefix = fmt::format("@verbena/shm{}/group/{}/", layout_version, group);
  const base::OpeningScope scope;
  std::ifstream sockets("/proc/thread-self/net/unix");
  if (!sockets) {
    base::throw_errno("list the members of a multicast group, in /proc");
  }
  std::vector<std::uint32_t> members;
  for (std::string line; std::getline(sockets, line);) {
    if (const std::size_t found = line.find(prefix); found != std::string::npos) {
      members.push_back(static_cast<std::uint32_t>(std::strtoul(&line[found + prefix.size()], nullptr, 10)));
    }
  }
  return members;
}

base::Descriptor connect_to_self() {
  constexpr std::string_view operation = "connect a queue pair to itself";
  base::Descriptor socket = base::Descriptor::open(
      operation, [] { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  auto* const native = reinterpret_cast<sockaddr*>(&name);
  socklen_t size = sizeof name;
  base::check_call(::bind(socket.get(), native, sizeof name.sun_family),
                   operation);  // The kernel picks a name.
  base::check_call(::getsockname(socket.get(), native, &size), operation);
  base::check_call(base::uncancelled(::connect, socket.get(), native, size), operation);
  // Whoever knew the name could send to it until now.
  while (base::uncancelled(::recv, socket.get(), nullptr, 0U, 0) >= 0) {
  }
  return socket;
}

bool is_same_user(const base::Descriptor& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid() &&
         names_one_user(peer.uid);
}

}  // namespace verbena::software::shm
