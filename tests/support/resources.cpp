#include "support/resources.hpp"

#include <poll.h>

#include <cerrno>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

namespace verbena::test {
namespace {

std::filesystem::path proc_path(pid_t process, const char* entry) {
  return std::filesystem::path("/proc") / std::to_string(process) / entry;
}

std::size_t entries_in(const std::filesystem::path& directory) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(directory), {}));
}

// The number after `label`, or 0 if the file has gone with its thread.
std::size_t labelled_number(const std::filesystem::path& path, const std::string& label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) {
      return std::stoul(line.substr(label.size()));
    }
  }
  return 0;
}

}  // namespace

std::size_t descriptor_count(pid_t process) {
  const std::size_t the_listing_itself = process == ::getpid() ? 1 : 0;
  return entries_in(proc_path(process, "fd")) - the_listing_itself;
}

std::size_t thread_count(pid_t process) { return entries_in(proc_path(process, "task")); }

std::size_t mapping_count(pid_t process) {
  std::ifstream maps(proc_path(process, "maps"));
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    ++count;
  }
  return count;
}

std::size_t resident_bytes(pid_t process) {
  // The figure in `status` lags behind; this one is counted from the page tables.
  return labelled_number(proc_path(process, "smaps_rollup"), "Rss:") * 1024;
}

std::chrono::nanoseconds cpu_time(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &time) != 0) {
    throw std::system_error(ESRCH, std::generic_category(), "read the CPU time of a process");
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::size_t sleep_count(pid_t process) {
  std::size_t count = 0;
  for (const auto& thread : std::filesystem::directory_iterator(proc_path(process, "task"))) {
    count += labelled_number(thread.path() / "status", "voluntary_ctxt_switches:");
  }
  return count;
}

bool is_readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd entry{.fd = descriptor, .events = POLLIN, .revents = 0};
  return TEMP_FAILURE_RETRY(::poll(&entry, 1, static_cast<int>(timeout.count()))) == 1;
}

}  // namespace verbena::test
