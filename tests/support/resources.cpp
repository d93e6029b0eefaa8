#include "support/resources.hpp"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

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

struct Mapping {
  std::uintptr_t start = 0;
  std::size_t size = 0;
  std::string rights;
  std::uint64_t inode = 0;
  std::string path;
};

std::vector<Mapping> mappings_of(pid_t process) {
  std::ifstream maps(proc_path(process, "maps"));
  std::vector<Mapping> mappings;
  for (std::string line; std::getline(maps, line);) {
    Mapping& mapping = mappings.emplace_back();
    std::uintptr_t end = 0;
    char dash = 0;
    std::string offset;
    std::string device;
    std::istringstream(line) >> std::hex >> mapping.start >> dash >> end >> mapping.rights >> offset >>
        device >> std::dec >> mapping.inode >> mapping.path;
    mapping.size = end - mapping.start;
  }
  return mappings;
}

// A process keeps the file of an arena of its own open. It closes that of a peer's, once it has mapped it.
bool is_arena_of_a_peer(const Mapping& mapping) {
  const auto is_its_file = [&](const std::filesystem::directory_entry& descriptor) {
    struct stat file{};
    return ::stat(descriptor.path().c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
           file.st_ino == mapping.inode;
  };
  return mapping.path.ends_with("arena") &&
         std::ranges::none_of(std::filesystem::directory_iterator(proc_path(::getpid(), "fd")), is_its_file);
}

// For shared memory, mincore() tells which pages the file has, whether or not this process has touched them.
std::size_t shared_file_bytes() {
  const auto page_size = static_cast<std::size_t>(::getpagesize());
  std::map<std::uint64_t, std::size_t> bytes_by_inode;
  for (const Mapping& mapping : mappings_of(::getpid())) {
    if (mapping.path.starts_with("/memfd:verbena") && !is_arena_of_a_peer(mapping)) {
      std::string pages(mapping.size / page_size, '\0');
      // It fails if another thread has just unmapped the file, which then counts as empty.
      ::mincore(reinterpret_cast<void*>(mapping.start), mapping.size,
                reinterpret_cast<unsigned char*>(pages.data()));
      std::size_t& bytes = bytes_by_inode[mapping.inode];
      bytes = std::max(bytes, static_cast<std::size_t>(std::ranges::count(pages, 1)) * page_size);
    }
  }
  std::size_t total = 0;
  for (const auto& [inode, bytes] : bytes_by_inode) {
    total += bytes;
  }
  return total;
}

}  // namespace

SoftLimit::SoftLimit(decltype(RLIMIT_AS) resource, rlim_t value) : resource_(resource) {
  ::getrlimit(resource, &before_);
  const rlimit wanted{.rlim_cur = std::min(value, before_.rlim_max), .rlim_max = before_.rlim_max};
  if (::setrlimit(resource, &wanted) != 0) {
    throw std::system_error(errno, std::generic_category(), "set a limit");
  }
}

SoftLimit::~SoftLimit() { ::setrlimit(resource_, &before_); }

std::size_t descriptor_count(pid_t process) {
  const std::size_t the_listing_itself = process == ::getpid() ? 1 : 0;
  return entries_in(proc_path(process, "fd")) - the_listing_itself;
}

std::size_t thread_count(pid_t process) { return entries_in(proc_path(process, "task")); }

std::size_t mapping_count(pid_t process) { return mappings_of(process).size(); }

std::size_t writable_bytes(pid_t process) {
  std::size_t bytes = 0;
  for (const Mapping& mapping : mappings_of(process)) {
    bytes += mapping.rights[1] == 'w' ? mapping.size : 0;
  }
  return bytes;
}

void fail_system_call(std::uint32_t number, std::uint32_t error) {
  std::array<sock_filter, 4> filter{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                     {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, number},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | error},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog program{.len = filter.size(), .filter = filter.data()};
  ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

std::size_t held_bytes() {
  const std::size_t shared = shared_file_bytes();
  ::malloc_trim(0);
  return shared + (labelled_number(proc_path(::getpid(), "smaps_rollup"), "Anonymous:") * 1024);
}

void prepare_to_measure_memory() {
  // malloc_trim() shrinks only the main heap, so no thread gets one of its own.
  ::mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  // A transparent huge page would turn one written byte into 2 MiB.
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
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

std::size_t sleep_count_of(const std::string& name) {
  std::size_t count = 0;
  for (const auto& thread : std::filesystem::directory_iterator(proc_path(::getpid(), "task"))) {
    std::string its_name;
    std::getline(std::ifstream(thread.path() / "comm"), its_name);
    count += its_name == name ? labelled_number(thread.path() / "status", "voluntary_ctxt_switches:") : 0;
  }
  return count;
}

bool is_readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd entry{.fd = descriptor, .events = POLLIN, .revents = 0};
  return TEMP_FAILURE_RETRY(::poll(&entry, 1, static_cast<int>(timeout.count()))) == 1;
}

}  // namespace verbena::test
