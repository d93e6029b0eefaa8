#include "provider/software/shm/cross_memory.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/barriers.hpp"
#include "base/scope_exit.hpp"
#include "base/tasks.hpp"
#include "provider/software/queue_pair/test_settings.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software::shm {
namespace {

/// A peer that deregisters all the time could keep a look-up from ever ending.
constexpr int most_attempts = 4;

iovec remote_range(std::uint64_t address, std::size_t size) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {.iov_base = reinterpret_cast<void*>(address), .iov_len = size};
}

}  // namespace

bool CrossMemory::is_allowed() noexcept {
  return !test_settings().cross_memory_is_off && !base::is_memory_watched();
}

// The peer's number comes from the kernel. It is 0 at one end or the other unless the two share a PID
// namespace.
bool CrossMemory::open() noexcept {
  state_ = State::refused;
  const std::uint64_t gates = offer_.gates.load();
  process_ = gates != 0 && is_allowed() ? line_.peer_process() : 0;
  gate_ = gates + offer_.gate.load();
  std::uint64_t token = 0;
  const iovec local{.iov_base = &token, .iov_len = sizeof token};
  const iovec remote = remote_range(gates, sizeof token);
  if (process_ == 0 || offer_.gate.load() >= Exposure::end_of_gates ||
      ::syscall(SYS_process_vm_readv, process_, &local, 1UL, &remote, 1UL, 0UL) != sizeof token ||
      token != offer_.token.load()) {
    return false;
  }
  // An empty write marks the gate as used, from which moment the peer tells of what it withdraws.
  epoch_ = offer_.epoch.load();
  state_ = call(Access::remote_write, 0, {}, 0) == Outcome::done ? State::open : State::refused;
  return state_ == State::open;
}

CrossMemory::Outcome CrossMemory::call(Access kind, std::uint64_t address, std::span<const iovec> local,
                                       std::size_t size) noexcept {
  std::uint8_t gate = 1;
  std::array<iovec, 1 + most_pieces> pieces;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  pieces[0] = {.iov_base = &gate, .iov_len = 1};
  std::ranges::copy(local, pieces.begin() + 1);
  // The kernel finishes with each remote range before it starts on the next.
  const bool writes = kind == Access::remote_write;
  const std::size_t last =
      writes && size != 0
          ? base::last_word_size(static_cast<std::byte*>(remote_range(address, 0).iov_base), size)
          : 0;
  const std::size_t first = last == size ? size : size - last;
  std::atomic_ref(call_.remote[0].iov_base).store(remote_range(gate_, 1).iov_base, std::memory_order_relaxed);
  call_.remote[0].iov_len = 1;
  call_.remote[1] = remote_range(address, first);
  call_.remote[2] = remote_range(address + first, size - first);
  call_.thread.store(base::this_thread_id(), std::memory_order_relaxed);

  call_.count.store(++calls_);
  Outcome outcome = Outcome::revoked;
  if (is_unrevoked()) [[likely]] {
    const int number = errno;
    const long copied =
        ::syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, process_, pieces.data(),
                  1 + local.size(), call_.remote.data(), first == size ? 2UL : 3UL, 0UL);
    if (copied == static_cast<long>(1 + size)) [[likely]] {
      outcome = Outcome::done;
    } else if (offer_.epoch.load() == epoch_ && std::atomic_ref(call_.remote[0].iov_base).load() != nullptr) {
      outcome = Outcome::failed;
      state_ = copied < 0 && errno != EFAULT && errno != ENOMEM ? State::refused : state_;
    }
    errno = number;
  }
  call_.count.store(++calls_, std::memory_order_release);
  return outcome;
}

template <typename Value>
CrossMemory::Outcome CrossMemory::fetch(std::uint64_t address, Value& value) noexcept {
  const iovec local{.iov_base = &value, .iov_len = sizeof value};
  return call(Access::remote_read, address, {&local, 1}, sizeof value);
}

// What the peer removes meanwhile may read as anything. But then the epoch has advanced before that is used.
CrossMemory::Outcome CrossMemory::look_up(std::uint32_t key, Region& region) noexcept {
  Access rights = Access::none;
  std::uint64_t directory = 0;
  std::uint64_t place = 0;
  std::array<std::byte, sizeof(Registration)> bytes{};
  Outcome outcome = fetch(offer_.rights.load(), rights);
  outcome = outcome == Outcome::done ? fetch(offer_.keys.load(), directory) : outcome;
  outcome = outcome == Outcome::done ? fetch(KeyTable::slot_address(directory, key), place) : outcome;
  outcome = outcome == Outcome::done ? fetch(place, bytes) : outcome;
  // Field by field, since not every byte is a value of every type.
  const auto field = [&]<typename Value>(std::size_t offset, Value value) {
    std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
  };
  if (outcome != Outcome::done || field(offsetof(Registration, key), key) != key) {
    return outcome == Outcome::revoked ? outcome : Outcome::failed;
  }
  const bool is_plain = field(offsetof(Registration, allows_plain_copies), std::uint8_t{}) != 0;
  region = {.address = field(offsetof(Registration, address), std::uint64_t{}),
            .length = field(offsetof(Registration, length), std::uint64_t{}),
            .memory = field(offsetof(Registration, memory), std::uintptr_t{}),
            .key = key,
            .access = is_plain ? field(offsetof(Registration, access), rights) & rights : Access::none,
            .is_allocated = field(offsetof(Registration, allocation), std::uintptr_t{}) != 0};
  return Outcome::done;
}

const CrossMemory::Region* CrossMemory::find(Access needed, std::uint32_t key, std::uint64_t address,
                                             std::uint64_t length) noexcept {
  if (key == 0 || (state_ != State::open && (state_ == State::refused || !open()))) [[unlikely]] {
    return nullptr;
  }
  Region& region = regions_[(key >> 8U) % regions_.size()];
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    if (const std::uint64_t epoch = offer_.epoch.load(); std::exchange(epoch_, epoch) != epoch) [[unlikely]] {
      regions_ = {};
    }
    const Outcome outcome = region.key == key ? Outcome::done : look_up(key, region);
    if (outcome != Outcome::revoked) {
      const Registration range{.access = region.access, .address = region.address, .length = region.length};
      return outcome == Outcome::done && range.grants(needed, address, length) ? &region : nullptr;
    }
  }
  return nullptr;
}

// The owner cannot cancel this call. So the bytes reach the program only if nothing was withdrawn meanwhile.
bool CrossMemory::read_short(std::uint32_t key, std::uint64_t address, std::span<std::byte> bytes) noexcept {
  const Region* const region = bytes.size() <= tuning::longest_short_read && file_state_ != State::refused
                                   ? find(Access::remote_read, key, address, bytes.size())
                                   : nullptr;
  if (region == nullptr) {
    return false;
  }
  const base::ScopeExit keep_errno([number = errno] { errno = number; });
  if (file_state_ == State::untried) [[unlikely]] {
    file_state_ =
        file_.open(process_, offer_.gates.load(), offer_.token.load()) ? State::open : State::refused;
  }
  std::array<std::byte, tuning::longest_short_read> held;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  if (file_state_ != State::open ||
      !file_.read(region->memory + (address - region->address), std::span(held).first(bytes.size()))) {
    return false;
  }
  base::acquire_fence();
  if (!is_unrevoked()) {
    return false;
  }
  copy_bytes(bytes.data(), held.data(), bytes.size());
  return true;
}

bool CrossMemory::copy(Access kind, std::uint32_t key, std::uint64_t address, std::span<const iovec> local,
                       std::size_t size) noexcept {
  Outcome outcome = Outcome::revoked;
  for (int attempt = 0; attempt < most_attempts && outcome == Outcome::revoked; ++attempt) {
    const Region* const region = find(kind, key, address, size);
    outcome = region != nullptr ? call(kind, region->memory + (address - region->address), local, size)
                                : Outcome::failed;
  }
  return outcome == Outcome::done;
}

}  // namespace verbena::software::shm
