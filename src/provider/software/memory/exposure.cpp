#include "provider/software/memory/exposure.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "base/barriers.hpp"
#include "base/fork.hpp"
#include "base/pages.hpp"
#include "base/random.hpp"
#include "base/tasks.hpp"

namespace verbena::software {

/// The gates of a process, and whose each is. A peer writes 1 to its gate before it looks at any key, so a
/// revocation passes over those that never have, however many queue pairs there are.
struct Exposure::Table {
  static constexpr std::uint32_t first_gate = sizeof(std::uint64_t);
  static constexpr std::uint32_t capacity = end_of_gates - first_gate;

  struct Gates {
    std::uint64_t token;
    std::array<std::uint8_t, capacity> is_used;
    std::array<Exposure*, capacity> owners;
  };

  /// Null in a process that has exposed nothing, such as a forked child.
  static Table* existing() noexcept {
    Table* const table = current.load();
    return table != nullptr && !table->stamp.is_inherited() ? table : nullptr;
  }

  Table() : gates(base::has_own_proc() ? map_gates() : nullptr) { current.store(this); }

  /// They lie where loaders, heaps and sanitizers put nothing, even with address randomisation off. Null if
  /// the kernel wants them elsewhere, as one with a smaller address space does.
  static Gates* map_gates() {
    constexpr std::uint64_t lowest = 0x3000'0000'0000;
    constexpr std::uint64_t span = 0x2000'0000'0000;
    const auto token = base::random_nonzero<std::uint64_t>();
    const std::uint64_t address = lowest + (base::random_nonzero<std::uint64_t>() % span);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* const wish = reinterpret_cast<void*>(address & ~(base::page_size() - 1));
    void* const start = ::mmap(wish, sizeof(Gates), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start != wish) {
      ::munmap(start, start != MAP_FAILED ? sizeof(Gates) : 0);
      return nullptr;
    }
    ::madvise(start, sizeof(Gates), MADV_DONTFORK);
    ::madvise(start, sizeof(Gates), MADV_NOHUGEPAGE);
    auto* const mapped = static_cast<Gates*>(start);
    mapped->token = token;
    return mapped;
  }

  void revoke(std::uint32_t index) const noexcept {
    if (std::atomic_ref(gates->is_used[index]).load(std::memory_order_relaxed) != 0 &&
        gates->owners[index] != nullptr) {
      gates->owners[index]->cancel_call();
    }
  }

  static inline constinit std::atomic<Table*> current = nullptr;

  base::ProcessStamp stamp;
  Gates* const gates;
  std::mutex mutex;               // Only the locks of the kernel come after it.
  std::uint32_t lowest_free = 0;  // None before it is.
  std::uint32_t end = 0;          // None from it on has ever been taken.
};

Exposure::Exposure(ExposureWords& words, CallWords& call, pid_t peer, const KeyTable& keys,
                   const Access& rights) noexcept
    : words_(words), call_(call), peer_(peer) {
  if (peer == 0) {
    return;
  }
  try {
    auto& table = base::per_process<Table>();
    const std::scoped_lock lock(table.mutex);
    if (table.gates == nullptr) {
      return;
    }
    auto& owners = table.gates->owners;
    auto* const place = std::find(owners.begin() + table.lowest_free, owners.end(), nullptr);
    if (place == owners.end()) {
      return;
    }
    *place = this;
    const auto index = static_cast<std::uint32_t>(place - owners.begin());
    std::atomic_ref(table.gates->is_used[index]).store(0, std::memory_order_relaxed);
    table.lowest_free = index + 1;
    table.end = std::max(table.end, index + 1);
    words.gate = gate_ = Table::first_gate + index;
    words.token = table.gates->token;
    words.keys = reinterpret_cast<std::uintptr_t>(&keys.directory());
    words.rights = reinterpret_cast<std::uintptr_t>(&rights);
    words.gates = reinterpret_cast<std::uintptr_t>(table.gates);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

Exposure::~Exposure() {
  if (gate_ == 0) {
    return;
  }
  words_.gates = 0;
  revoke();
  Table& table = *Table::existing();
  const std::uint32_t index = gate_ - Table::first_gate;
  const std::scoped_lock lock(table.mutex);
  table.gates->owners[index] = nullptr;
  table.lowest_free = std::min(table.lowest_free, index);
}

void Exposure::revoke_all() noexcept {
  base::full_fence();  // Either a peer's first look finds the key gone, or we find its gate used.
  if (Table* const table = Table::existing()) {
    const std::scoped_lock lock(table->mutex);
    for (std::uint32_t index = 0; index < table->end; ++index) {
      table->revoke(index);
    }
  }
}

void Exposure::revoke() noexcept {
  if (gate_ != 0) {
    base::full_fence();
    Table::existing()->revoke(gate_ - Table::first_gate);
  }
}

void Exposure::cancel_call() noexcept {
  ++words_.epoch;
  const std::uint64_t count = call_.count.load();
  if (count % 2 == 0) {
    return;
  }
  std::atomic_ref(call_.remote[0].iov_base).store(nullptr);
  base::wait_while_running(peer_, call_.thread.load(), base::Copier::kernel,
                           [&] { return call_.count.load() != count; });
}

}  // namespace verbena::software
