#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbena::software::shm {

/// A share in a peer's /proc/PID/mem. Unlike the number of a process, that file never comes to mean another
/// process, or the program that the peer has become by exec.
///
/// All the links to one peer share a descriptor, and only the first few peers get one.
class MemoryFile {
 public:
  MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  /// The peer is the process that has `token` at `address`. It uses no heap. Returns whether it is open.
  bool open(pid_t process, std::uint64_t address, std::uint64_t token) noexcept;
  /// Returns whether it has filled `bytes`. It is open.
  [[nodiscard]] bool read(std::uint64_t address, std::span<std::byte> bytes) const noexcept;

 private:
  struct Entry;
  struct Table;

  Table& table_;
  Entry* entry_ = nullptr;
};

}  // namespace verbena::software::shm
