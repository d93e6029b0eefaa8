#include "base/barriers.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "base/cancellation.hpp"
#include "base/logging.hpp"

namespace verbena::base {
namespace {

constinit std::atomic<bool> own_threads_registered = false;
constinit std::atomic<bool> all_processes_registered = false;
constinit std::atomic<std::uint64_t> fences_begun = 0;
constinit std::atomic<std::uint64_t> latest_fence_done = 0;

bool membarrier(membarrier_cmd command) noexcept { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

void remote_fence(membarrier_cmd command, std::atomic<bool>& registered) noexcept {
  full_fence();
  if (!membarrier(command)) {
    // A filter was installed after we registered. Nothing new will rely on the call, and the stores that it
    // should have flushed reach memory within microseconds.
    if (registered.exchange(false)) {
      log(LogLevel::warning, "membarrier has been forbidden; using plain fences from now on");
    }
    const CancellationGuard no_cancel;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  full_fence();
}

}  // namespace

void register_for_remote_fences() noexcept {
  own_threads_registered = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  all_processes_registered = membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

bool can_fence_own_threads() noexcept { return own_threads_registered.load(std::memory_order_relaxed); }
void fence_own_threads() noexcept { remote_fence(MEMBARRIER_CMD_PRIVATE_EXPEDITED, own_threads_registered); }
bool can_fence_all_processes() noexcept { return all_processes_registered.load(std::memory_order_relaxed); }

std::uint64_t next_fence_of_all() noexcept {
  full_fence();
  return fences_begun + 1;
}

void fence_all_processes(std::uint64_t fence) noexcept {
  if (latest_fence_done >= fence) {
    return full_fence();
  }
  const std::uint64_t own = ++fences_begun;
  remote_fence(MEMBARRIER_CMD_GLOBAL_EXPEDITED, all_processes_registered);
  latest_fence_done = own;
}

}  // namespace verbena::base
