#include "base/tasks.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <thread>

#include "base/cancellation.hpp"
#include "base/fork.hpp"
#include "base/sanitizers.hpp"
#include "verbena/base/timeout.hpp"

// These are null unless the sanitizer's library is loaded.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_version_mismatch_check_v8();
[[gnu::weak, gnu::visibility("default")]] void __msan_init();
}
// NOLINTEND(readability-identifier-naming)

namespace verbena::base {
namespace {

/// The start of one of a thread's files, or nothing. A preloaded library's own open() could use the heap.
std::string_view read_task_file(pid_t process, pid_t thread, const char* name,
                                std::span<char> buffer) noexcept {
  std::array<char, 64> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/{}/task/{}/{}", process, thread, name);
  const long file = ::syscall(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return {};
  }
  const long size = ::syscall(SYS_read, file, buffer.data(), buffer.size());
  ::syscall(SYS_close, file);
  return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

enum class Running : std::uint8_t {
  no,
  maybe,    ///< It is running, or waits for the kernel.
  unknown,  ///< It exists, but this process is out of descriptors, has lost /proc, or may not look closely.
};

/// The letter of its state, or 0.
char state_of(pid_t process, pid_t thread) noexcept {
  std::array<char, 64> buffer{};  // The state follows the name, which may hold anything but is short.
  const std::string_view status = read_task_file(process, thread, "stat", buffer);
  const std::size_t place = status.rfind(") ");
  return place == std::string_view::npos || place + 2 == status.size() ? '\0' : status[place + 2];
}

Running is_running(pid_t process, pid_t thread, Copier copier) noexcept {
  const char state = state_of(process, thread);
  if (state == '\0') {
    return ::syscall(SYS_tgkill, process, thread, 0) == 0 || errno == EPERM ? Running::unknown : Running::no;
  }
  if (state == 'R') {
    return Running::maybe;
  }
  if (state == 'Z' || state == 'X' || (copier == Copier::kernel && (state == 'T' || state == 't'))) {
    return Running::no;
  }
  // The kernel names the function in which a thread sleeps only while the thread is off the run queue.
  std::array<char, 64> buffer{};
  const std::string_view function = read_task_file(process, thread, "wchan", buffer);
  const bool is_named = !function.empty() && function != "0";
  const auto sleeps_in = [function](std::string_view part) {
    return function.find(part) != std::string_view::npos;
  };
  // The first version of control groups shows a frozen thread as one that waits for the disk.
  if (state == 'D' && !sleeps_in("refrigerator")) {
    return Running::maybe;
  }
  // A thread takes its new state before it leaves the CPU. If it is woken in between, as by a SIGCONT just
  // after a SIGSTOP, it never leaves, and goes on where it was.
  if (copier == Copier::permit) {
    return is_named || where_stopped(process, thread) ? Running::no : Running::unknown;
  }
  // The wait for a page that a program supplies, through userfaultfd or FUSE, shows as an ordinary sleep.
  if (sleeps_in("userfault") || sleeps_in("fuse_") || sleeps_in("request_wait_answer")) {
    return Running::maybe;
  }
  return is_named && state_of(process, thread) == state ? Running::no : Running::unknown;
}

}  // namespace

bool has_own_proc() noexcept {
  std::array<char, 16> name{};
  return ::readlink("/proc/self", name.data(), name.size() - 1) > 0 &&
         std::string_view(name.data()) == fmt::format_int(::getpid()).c_str();
}

void wait_while_running(pid_t process, pid_t thread, Copier copier, bool (*has_ended)(const void*),
                        const void* copy) noexcept {
  const CancellationGuard no_cancel;
  // A copy is over long before this, unless its thread is known to be kept from running.
  constexpr std::chrono::seconds longest_doubt{1};
  Deadline surely_over = Clock::now() + longest_doubt;
  // The first look takes longer than a short copy. After that, the thread may be waiting for this very core.
  for (bool is_first = true; !has_ended(copy); is_first = false) {
    const Running running = is_running(process, thread, copier);
    if (running == Running::no || (running == Running::unknown && Clock::now() >= surely_over)) {
      return;
    }
    if (running == Running::maybe) {
      surely_over = Clock::now() + longest_doubt;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(is_first ? 0 : 20));
  }
}

std::optional<std::uint64_t> where_stopped(pid_t process, pid_t thread) noexcept {
  std::array<char, 256> buffer{};  // It is the last of up to nine numbers, unless the file says "running".
  const std::string_view line = has_own_proc() ? read_task_file(process, thread, "syscall", buffer) : "";
  const std::size_t place = line.rfind(" 0x");
  if (place == std::string_view::npos) {
    return std::nullopt;
  }
  std::uint64_t instruction = 0;
  std::from_chars(line.data() + place + 3, line.data() + line.size(), instruction, 16);
  return instruction;
}

bool is_memory_watched() noexcept {
#ifdef VERBENA_ADDRESS_SANITIZER
  return false;  // It is the library that is under test.
#else
  const char* const preloads =
      std::getenv("LD_PRELOAD");  // NOLINT(concurrency-mt-unsafe): nothing here sets it.
  return &__asan_version_mismatch_check_v8 != nullptr || &__msan_init != nullptr ||
         (preloads != nullptr && std::strstr(preloads, "/vgpreload_memcheck") != nullptr);
#endif
}

pid_t this_thread_id() noexcept {
  struct Known {
    pid_t id = 0;
    std::uint32_t generation = 0;
  };
  [[gnu::tls_model("initial-exec")]] static constinit thread_local Known known;
  if (known.id == 0 || known.generation != fork_generation) [[unlikely]] {
    known = {.id = ::gettid(), .generation = watch_forks()};
  }
  return known.id;
}

}  // namespace verbena::base
