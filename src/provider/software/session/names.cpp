#include "provider/software/session/names.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <fstream>
#include <optional>

#include "base/cancellation.hpp"
#include "base/kernel.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software::names {
namespace {

constexpr std::string_view common_prefix = "verbena/shm";

class AbstractName {
 public:
  explicit AbstractName(std::string_view name, int version = shm::layout_version) {
    native_.sun_family = AF_UNIX;
    // Not format_to_n: clang and GCC mangle its helper differently, and libfmt 9 has only GCC's.
    const std::size_t length = fmt::format("{}{}/{}", common_prefix, version, name)
                                   .copy(&native_.sun_path[1], sizeof native_.sun_path - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  /// Each returns 0 or the `errno`.
  [[nodiscard]] int bind(const base::Descriptor& socket) const noexcept {
    return kernel::bind(socket.get(), reinterpret_cast<const sockaddr*>(&native_), size_) == 0 ? 0 : errno;
  }
  [[nodiscard]] int connect(const base::Descriptor& socket) const noexcept {
    const base::CancellationGuard no_cancel;
    return kernel::connect(socket.get(), reinterpret_cast<const sockaddr*>(&native_), size_) == 0 ? 0 : errno;
  }

 private:
  sockaddr_un native_{};
  socklen_t size_;
};

base::Descriptor open_unix_socket(int type) {
  return base::Descriptor::open("open a Unix socket", [type] {
    return kernel::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
}

base::Descriptor take_name(const AbstractName& name, int type) {
  constexpr std::string_view operation = "name a Unix socket";
  base::Descriptor socket = open_unix_socket(type);
  if (const int failure = name.bind(socket); failure == EADDRINUSE) {
    socket.reset();
  } else if (failure != 0) {
    throw base::errno_error(failure, operation);
  } else if (type != SOCK_DGRAM) {
    base::check_call(kernel::listen(socket.get(), SOMAXCONN), operation);
  }
  return socket;
}

/// A user namespace shows all the users that it does not map as one, `nobody`. Only the first maps them all.
bool names_one_user(uid_t user) noexcept {
  constexpr uid_t nobody = 65'534;
  constexpr ino_t first_namespace = 0xEFFF'FFFD;  // Fixed by the kernel.
  struct stat space{};
  return user != nobody || (::stat("/proc/self/ns/user", &space) == 0 && space.st_ino == first_namespace);
}

/// Every release's names, from their version on.
std::vector<std::string> all_names() {
  const std::string mark = fmt::format(" @{}", common_prefix);
  const base::OpeningScope scope;
  std::ifstream sockets("/proc/thread-self/net/unix");
  if (!sockets) {
    base::throw_errno("list the Unix sockets, in /proc");
  }
  std::vector<std::string> names;
  for (std::string line; std::getline(sockets, line);) {
    if (const std::size_t found = line.find(mark); found != std::string::npos) {
      names.push_back(line.substr(found + mark.size()));
    }
  }
  return names;
}

std::optional<ucred> credentials_behind(const base::Descriptor& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return kernel::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer)
                                                                                      : std::nullopt;
}

}  // namespace

base::Descriptor listen_as(std::string_view name) { return take_name(AbstractName(name), SOCK_STREAM); }

base::Descriptor listen_for_earlier_release(std::string_view name) {
  return take_name(AbstractName(name, shm::layout_version - 1), SOCK_SEQPACKET);
}

Answer call(std::string_view name, base::Descriptor& socket) {
  base::Descriptor candidate = open_unix_socket(SOCK_STREAM);
  if (const int failure = AbstractName(name).connect(candidate); failure != 0) {
    return failure == EAGAIN ? Answer::backlog_full : Answer::nobody;
  }
  if (!is_same_user(candidate)) {
    return Answer::other_user;
  }
  socket = std::move(candidate);
  return Answer::connected;
}

pid_t process_behind(const base::Descriptor& socket) noexcept {
  return credentials_behind(socket).value_or(ucred{}).pid;
}

bool is_same_user(const base::Descriptor& socket) noexcept {
  const std::optional<ucred> peer = credentials_behind(socket);
  return peer && peer->uid == ::geteuid() && names_one_user(peer->uid);
}

base::Descriptor claim(std::string_view name) { return take_name(AbstractName(name), SOCK_DGRAM); }

bool is_claimed(std::string_view name) {
  return AbstractName(name).connect(open_unix_socket(SOCK_DGRAM)) == 0;
}

void notify(std::string_view name) {
  if (const base::Descriptor socket = open_unix_socket(SOCK_DGRAM); AbstractName(name).connect(socket) == 0) {
    base::uncancelled(::send, socket.get(), nullptr, 0U, MSG_NOSIGNAL);  // If its queue is full, it knows.
  }
}

bool take_notice(const base::Descriptor& claim) noexcept {
  constexpr int most_at_once = 1024;
  int count = 0;
  while (count < most_at_once && base::uncancelled(::recv, claim.get(), nullptr, 0U, 0) >= 0) {
    ++count;
  }
  return count != 0;
}

std::vector<std::string> list(std::string_view prefix) {
  const std::string start = fmt::format("{}/{}", shm::layout_version, prefix);
  std::vector<std::string> rests;
  for (const std::string& name : all_names()) {
    if (name.starts_with(start)) {
      rests.push_back(name.substr(start.size()));
    }
  }
  return rests;
}

bool is_of_another_release(std::uint16_t port) try {
  const std::string own = fmt::format("{}/", shm::layout_version);
  const std::string end = fmt::format(":{}", port);
  const std::vector<std::string> names = all_names();
  // This release's own listeners have a second name, under the version before.
  return std::ranges::any_of(
             names, [&](const auto& name) { return !name.starts_with(own) && name.ends_with(end); }) &&
         std::ranges::none_of(names,
                              [&](const auto& name) { return name.starts_with(own) && name.ends_with(end); });
} catch (const Error&) {
  return false;
}

}  // namespace verbena::software::names
