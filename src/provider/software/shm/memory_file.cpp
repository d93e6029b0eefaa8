#include "provider/software/shm/memory_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/tasks.hpp"

namespace verbena::software::shm {
namespace {

// The C library's call is a cancellation point.
bool read_at(const base::Descriptor& file, std::uint64_t address, std::span<std::byte> bytes) noexcept {
  return ::syscall(SYS_pread64, file.get(), bytes.data(), bytes.size(), address) == std::ssize(bytes);
}

base::Descriptor open_memory_of(pid_t process) noexcept {
  std::array<char, 32> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/{}/mem", process);
  return base::Descriptor::try_open(
      [&] { return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_CLOEXEC)); },
      base::Numbering::aside);
}

}  // namespace

struct MemoryFile::Entry {
  std::uint64_t token = 0;
  std::size_t shares = 0;
  base::Descriptor file;
};

struct MemoryFile::Table {
  std::mutex mutex;
  std::array<Entry, 8> entries;
};

MemoryFile::MemoryFile() : table_(base::per_process<Table>()) {}

MemoryFile::~MemoryFile() {
  if (entry_ != nullptr) {
    const std::scoped_lock lock(table_.mutex);
    if (--entry_->shares == 0) {
      *entry_ = {};
    }
  }
}

bool MemoryFile::open(pid_t process, std::uint64_t address, std::uint64_t token) noexcept {
  const std::scoped_lock lock(table_.mutex);
  auto* entry = std::ranges::find(table_.entries, token, &Entry::token);
  if (entry == table_.entries.end() || entry->shares == 0) {
    entry = std::ranges::find(table_.entries, 0U, &Entry::shares);
    if (entry == table_.entries.end() || !base::has_own_proc()) {
      return false;
    }
    base::Descriptor file = open_memory_of(process);
    std::uint64_t found = 0;
    if (!file || !read_at(file, address, std::as_writable_bytes(std::span(&found, 1))) || found != token) {
      return false;
    }
    *entry = {.token = token, .file = std::move(file)};
  }
  ++entry->shares;
  entry_ = entry;
  return true;
}

bool MemoryFile::read(std::uint64_t address, std::span<std::byte> bytes) const noexcept {
  return read_at(entry_->file, address, bytes);
}

}  // namespace verbena::software::shm
