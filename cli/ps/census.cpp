#include "ps/census.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <fstream>
#include <set>
#include <sstream>

#include "console.hpp"

namespace verbena::cli {
namespace {

/// The names of the abstract sockets at which devices take sessions.
std::set<std::string> list_doors() {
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
    std::string name;
    std::istringstream(line) >> skipped >> skipped >> skipped >> flags >> type >> skipped >> skipped >> name;
    const bool listens_for_streams = flags == "00010000" && type == "0001";
    if (listens_for_streams && name.starts_with("@verbena/shm")) {
      doors.insert(name.substr(1));
    }
  }
  return doors;
}

void read_name_and_state(pid_t number, Census::Process& process) {
  std::string text;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", number)), text, '\0');
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(") ");  // The name may hold anything.
  if (open < close && close != std::string::npos) {
    process.name = text.substr(open + 1, close - open - 1);
    process.is_stopped = text[close + 2] == 'T' || text[close + 2] == 't';
  }
}

}  // namespace

CensusTaker::Call::Call(const std::string& door)
    : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (socket_ < 0) {
    throw_errno("open", "a socket");
  }
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + door.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  ucred peer{};
  socklen_t peer_size = sizeof peer;
  constexpr std::string_view inquiry = supervision::status_inquiry;
  if (::connect(socket_, reinterpret_cast<const sockaddr*>(&address), static_cast<socklen_t>(size)) == 0 &&
      ::getsockopt(socket_, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0 && peer.uid == ::geteuid() &&
      peer.pid != 0 && ::send(socket_, inquiry.data(), inquiry.size(), MSG_NOSIGNAL) > 0) {
    process_ = peer.pid;
    is_over_ = false;
  }
}

CensusTaker::Call::~Call() { ::close(socket_); }

void CensusTaker::Call::read() {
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

Census CensusTaker::take() {
  const std::set<std::string> doors = list_doors();
  for (auto& [door, call] : calls_) {
    call.read();  // A late answer is out of date.
  }
  std::erase_if(calls_,
                [&](const auto& entry) { return entry.second.is_over() || !doors.contains(entry.first); });

  Census census{.time = std::chrono::steady_clock::now()};
  for (const std::string& door : doors) {
    const pid_t process = census.doors[door] = calls_.try_emplace(door, door).first->second.process();
    if (process != 0) {
      census.processes.try_emplace(process);
    } else {
      calls_.erase(door);
    }
  }
  wait_for_answers(census);
  for (auto& [door, call] : calls_) {
    Census::Process& process = census.processes.at(call.process());
    call.is_overdue = !call.is_over() && !process.is_stopped;
    if (auto device = call.is_over() ? supervision::from_answer(call.answer()) : std::nullopt) {
      process.has_answered = true;
      if (std::ranges::count(process.devices, device->identity, &supervision::DeviceStatus::identity) == 0) {
        process.devices.push_back(std::move(*device));
      }
    }
  }
  std::erase_if(census.processes,
                [](const auto& entry) { return !entry.second.has_answered && entry.second.name.empty(); });
  return census;
}

void CensusTaker::wait_for_answers(Census& census) {
  constexpr std::chrono::seconds patience{3};
  constexpr int step_in_milliseconds = 100;  // A process may be stopped meanwhile.
  for (std::vector<pollfd> awaited;; awaited.clear()) {
    for (auto& [number, process] : census.processes) {
      read_name_and_state(number, process);
    }
    for (auto& [door, call] : calls_) {
      call.read();
      if (!call.is_over() && !call.is_overdue && !census.processes.at(call.process()).is_stopped) {
        awaited.push_back({.fd = call.socket(), .events = POLLIN, .revents = 0});
      }
    }
    if (awaited.empty() || std::chrono::steady_clock::now() > census.time + patience) {
      return;
    }
    ::poll(awaited.data(), awaited.size(), step_in_milliseconds);
  }
}

}  // namespace verbena::cli
