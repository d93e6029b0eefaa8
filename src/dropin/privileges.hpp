#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

// What the kernel allows only to a process with a capability, or within a limit.
namespace verbena::dropin {

/// `capability` is one of the kernel's, such as CAP_IPC_LOCK.
bool has_capability(int capability) noexcept;

/// The pages that the kernel would pin for a region, and count against `ulimit -l`. It may be empty.
///
/// The limit that a process inherits is that of the machine which runs the test, and says nothing of a host
/// with an adapter, where it is lifted. So it holds only once the program has lowered it.
class PinnedPages {
 public:
  PinnedPages() noexcept = default;
  /// Refuses as ib_umem_get() does, counting what `replaced` is about to give back.
  PinnedPages(std::span<const std::byte> memory, const PinnedPages& replaced);

 private:
  struct Unpin {
    std::uint64_t pages;
    void operator()(std::atomic<std::uint64_t>* pinned) const noexcept { *pinned -= pages; }
  };

  std::unique_ptr<std::atomic<std::uint64_t>, Unpin> pinned_{nullptr, Unpin{0}};
};

}  // namespace verbena::dropin
