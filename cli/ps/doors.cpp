#include "ps/doors.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "console.hpp"

namespace verbena::cli {
namespace {

/// What its descriptors lead to. The kernel shows nothing of another user's.
std::set<std::string> open_files_of(pid_t process) {
  std::set<std::string> files;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", process), failure), end;
       !failure && entry != end; entry.increment(failure)) {
    std::error_code was_closed;
    files.insert(std::filesystem::read_symlink(*entry, was_closed));
  }
  return files;
}

}  // namespace

std::set<std::string> list_doors(pid_t owner) {
  const std::set<std::string> owned = owner != 0 ? open_files_of(owner) : std::set<std::string>();
  constexpr const char* table_path = "/proc/net/unix";
  std::ifstream table(table_path);
  if (!table) {
    throw_errno("read", table_path);
  }
  std::set<std::string> doors;
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    std::string flags;
    std::string type;
    std::string inode;
    std::string name;
    std::istringstream(line) >> skipped >> skipped >> skipped >> flags >> type >> skipped >> inode >> name;
    const bool listens_for_streams = flags == "00010000" && type == "0001";
    if (listens_for_streams && name.starts_with("@verbena/shm") &&
        (owner == 0 || owned.contains("socket:[" + inode + "]"))) {
      doors.insert(name.substr(1));
    }
  }
  return doors;
}

std::optional<ProcessState> state_of(pid_t process) {
  std::string text;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), text, '\0');
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(") ");  // The name may hold anything.
  if (open >= close || close == std::string::npos) {
    return std::nullopt;
  }
  return ProcessState{.name = text.substr(open + 1, close - open - 1),
                      .is_stopped = text[close + 2] == 'T' || text[close + 2] == 't'};
}

DoorCall::DoorCall(const std::string& door, std::string_view words, pid_t only)
    : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (socket_ < 0) {
    throw_errno("open", "a socket");
  }
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + door.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  ucred peer{};
  socklen_t peer_size = sizeof peer;
  if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(size)) == 0 &&
      ::getsockopt(socket_, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0 && peer.uid == ::geteuid() &&
      peer.pid != 0 && (only == 0 || peer.pid == only) &&
      ::send(socket_, words.data(), words.size(), MSG_NOSIGNAL) > 0) {
    process_ = peer.pid;
    is_over_ = false;
  }
}

DoorCall::~DoorCall() { ::close(socket_); }

void DoorCall::read() {
  std::array<char, 16384> bytes{};
  while (!is_over_) {
    const ssize_t size = ::recv(socket_, bytes.data(), bytes.size(), 0);
    if (size < 0 && errno == EAGAIN) {
      return;
    }
    is_over_ = size <= 0;
    answer_.append(bytes.data(), is_over_ ? 0 : static_cast<std::size_t>(size));
  }
}

}  // namespace verbena::cli
