#include "base/copy_on_fork.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <map>

namespace verbena::base {
namespace {

struct SharedRange {
  int file;
  std::size_t size;
  void* copy = MAP_FAILED;  // For the child, during a fork.
};

void* map_privately(std::size_t size) noexcept {
  // In a process that locks all its memory, a mapping that started out writable would be filled at once.
  void* const start = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE | MAP_ANONYMOUS, -1, 0);
  if (start != MAP_FAILED) {
    ::munlock(start, size);
    ::madvise(start, size, MADV_NOHUGEPAGE);
    ::mprotect(start, size, PROT_READ | PROT_WRITE);
  }
  return start;
}

/// Reads all but the holes.
bool read_sparse_file(int file, std::byte* to) noexcept {
  for (off_t offset = 0; (offset = ::lseek(file, offset, SEEK_DATA)) >= 0;) {
    const off_t hole = ::lseek(file, offset, SEEK_HOLE);
    const ssize_t size =
        hole > offset ? ::pread(file, to + offset, static_cast<std::size_t>(hole - offset), offset) : -1;
    if (size <= 0) {
      return false;
    }
    offset += size;
  }
  return errno == ENXIO;
}

void* copy_for_child(const SharedRange& range) noexcept {
  void* const copy = map_privately(range.size);
  if (copy != MAP_FAILED && !read_sparse_file(range.file, static_cast<std::byte*>(copy))) {
    ::munmap(copy, range.size);
    return MAP_FAILED;
  }
  return copy;
}

/// Guarded by block_forks().
std::map<std::byte*, SharedRange>& shared_ranges() {
  static std::map<std::byte*, SharedRange>* ranges = nullptr;
  if (ranges != nullptr) {
    return *ranges;
  }
  ranges = new std::map<std::byte*, SharedRange>();
  on_fork_in_parent(
      []() noexcept {
        for (auto& [start, range] : *ranges) {
          range.copy = copy_for_child(range);
        }
      },
      []() noexcept {
        for (const auto& [start, range] : *ranges) {
          if (range.copy != MAP_FAILED) {
            ::munmap(range.copy, range.size);
          }
        }
      });
  on_fork_in_child([]() noexcept {
    for (const auto& [start, range] : *ranges) {
      if (range.copy == MAP_FAILED ||
          ::mremap(range.copy, range.size, range.size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
        ::mprotect(start, range.size, PROT_READ);  // Out of address space. The parent's bytes still are safe.
      }
    }
    ranges->clear();
  });
  return *ranges;
}

}  // namespace

CopyOnFork::CopyOnFork(const Descriptor& file, std::span<std::byte> bytes) : start_(bytes.data()) {
  const auto no_forks = block_forks();
  shared_ranges().emplace(start_, SharedRange{.file = file.get(), .size = bytes.size()});
}

CopyOnFork::~CopyOnFork() {
  const auto no_forks = block_forks();
  shared_ranges().erase(start_);
}

}  // namespace verbena::base
