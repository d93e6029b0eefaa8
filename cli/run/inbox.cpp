#include "run/inbox.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <utility>

#include "console.hpp"

namespace verbena::cli {
namespace {

constexpr const char* socket_name = "socket";

/// In $TMPDIR, unless that is of no use for a socket, whose path has few characters.
std::filesystem::path make_socket_folder() {
  constexpr std::size_t longest_parent = 80;
  std::error_code failure;
  const std::filesystem::path chosen = std::filesystem::temp_directory_path(failure);
  std::string name =
      (failure || chosen.is_relative() || chosen.native().size() > longest_parent ? "/tmp" : chosen) /
      "verbena-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw_errno("make", name);
  }
  return name;
}

std::string make_secret() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

Inbox::Inbox(Reader reader)
    : reader_(std::move(reader)),
      secret_(make_secret()),
      folder_(make_socket_folder()),
      listener_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  const std::string path = folder_ / socket_name;
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(&address.sun_path[0], sizeof address.sun_path - 1);
  if (listener_ < 0 || ::bind(listener_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener_, SOMAXCONN) != 0 || ::chmod(path.c_str(), 0666) != 0 ||
      ::chmod(folder_.c_str(), 0711) != 0) {
    const int number = errno;
    std::filesystem::remove_all(folder_);
    errno = number;
    throw_errno("listen on", path);
  }
}

Inbox::~Inbox() {
  for (const auto& [socket, sender] : senders_) {
    ::close(socket);
  }
  ::close(listener_);
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Inbox::address() const {
  return secret_ + supervision::address_separator + (folder_ / socket_name).string();
}

bool Inbox::serve(int other, int milliseconds) {
  std::vector<pollfd> watched{{.fd = other, .events = POLLIN, .revents = 0},
                              {.fd = is_full_ ? -1 : listener_, .events = POLLIN, .revents = 0}};
  for (const auto& [socket, sender] : senders_) {
    watched.push_back({.fd = socket, .events = POLLIN, .revents = 0});
  }
  if (::poll(watched.data(), watched.size(), milliseconds) < 0 && errno != EINTR) {
    throw_errno("wait for", "the program");
  }
  const auto now = std::chrono::steady_clock::now();
  if (!is_full_) {
    accept_senders();
  }
  bool has_news = watched[1].revents != 0;
  for (auto sender = senders_.begin(); sender != senders_.end();) {
    const std::optional<std::size_t> size = read_from(sender->first, sender->second);
    has_news = has_news || size != 0U;
    if (size) {
      ++sender;
    } else {
      ::close(sender->first);
      sender = senders_.erase(sender);
      is_full_ = false;
    }
  }
  reader_.on_caught_up(now);
  return has_news;
}

void Inbox::accept_senders() {
  for (int socket = 0;
       (socket = ::accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
    ucred peer{};
    socklen_t size = sizeof peer;
    ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    senders_.emplace(socket, Sender{.process = peer.pid});
  }
  is_full_ = (errno == EMFILE || errno == ENFILE) && has_senders();
}

std::optional<std::size_t> Inbox::read_from(int socket, Sender& sender) {
  int waiting = 0;
  ::ioctl(socket, FIONREAD, &waiting);
  std::size_t total = 0;
  do {
    const ssize_t size = ::recv(socket, packet_.data(), packet_.size(), 0);
    if (size <= 0) {
      return size < 0 && (errno == EAGAIN || errno == EINTR) ? std::optional(total) : std::nullopt;
    }
    total += static_cast<std::size_t>(size);
    const supervision::Record record =
        supervision::from_packet({packet_.data(), static_cast<std::size_t>(size)});
    if (!std::exchange(sender.knows_secret, true)) {
      if (record != supervision::Record{secret_}) {
        return std::nullopt;
      }
    } else if (!record.empty()) {
      reader_.read(sender.process, record);
    }
  } while (std::cmp_less(total, waiting));
  return total;
}

}  // namespace verbena::cli
