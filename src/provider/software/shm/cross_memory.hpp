#pragma once

#include <sys/uio.h>

#include <array>
#include <optional>
#include <span>

#include "provider/software/memory/exposure.hpp"
#include "provider/software/shm/line.hpp"
#include "provider/software/shm/memory_file.hpp"

namespace verbena::software::shm {

/// Reads and writes the peer's registered memory through the kernel, which Linux calls cross memory attach.
/// It is the other side of an Exposure, whose header has the protocol.
class CrossMemory {
 public:
  /// What a key of the peer's opens. Its addresses mean nothing in this process.
  struct Region {
    std::uint64_t address = 0;
    std::uint64_t length = 0;
    std::uint64_t memory = 0;
    std::uint32_t key = 0;
    Access access = Access::none;  // None for memory that only its owner may touch.
    bool is_allocated = false;
  };

  CrossMemory(const Line& line, CallWords& call, const ExposureWords& offer)
      : line_(line), call_(call), offer_(offer) {}

  /// Whether this process takes part, at either end.
  static bool is_allowed() noexcept;
  /// False once it is known that the peer or the kernel does not allow it.
  [[nodiscard]] bool may_work() const noexcept { return state_ != State::refused; }

  /// Null if the operation is in any doubt. It is then for the peer to find the fault, so that both ends fail
  /// as they should. The peer's end must be running.
  const Region* find(Access needed, std::uint32_t key, std::uint64_t address, std::uint64_t length) noexcept;

  /// Carries a read or write out, between `local` and as many bytes at `address`. Returns false if that is in
  /// doubt, by which time some of the bytes may have been copied. The last word of a write lands last.
  bool copy(Access kind, std::uint32_t key, std::uint64_t address, std::span<const iovec> local,
            std::size_t size) noexcept;

  /// A read through the peer's MemoryFile, which needs no gate and so takes half as long. If it returns
  /// false, `bytes` is as it was, and copy() may still work.
  bool read_short(std::uint32_t key, std::uint64_t address, std::span<std::byte> bytes) noexcept;

  /// The most pieces that copy() takes.
  static constexpr std::size_t most_pieces = 32;

 private:
  enum class State : std::uint8_t { untried, open, refused };
  enum class Outcome : std::uint8_t { done, revoked, failed };

  bool open() noexcept;
  [[nodiscard]] bool is_unrevoked() const noexcept {
    return offer_.epoch.load() == epoch_ && offer_.gates.load() != 0;
  }
  Outcome look_up(std::uint32_t key, Region& region) noexcept;
  template <typename Value>
  Outcome fetch(std::uint64_t address, Value& value) noexcept;
  Outcome call(Access kind, std::uint64_t address, std::span<const iovec> local, std::size_t size) noexcept;

  const Line& line_;
  CallWords& call_;
  const ExposureWords& offer_;
  State state_ = State::untried;
  State file_state_ = State::untried;
  MemoryFile file_;
  pid_t process_ = 0;
  std::uint64_t gate_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t epoch_ = 0;  // That in which the regions were looked up.
  std::array<Region, 8> regions_{};
};

}  // namespace verbena::software::shm
