#include "dropin/privileges.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/fork.hpp"
#include "base/pages.hpp"
#include "dropin/boundary.hpp"
#include "provider/software/instruments/instruments.hpp"

namespace verbena::dropin {
namespace {

rlim_t memory_lock_limit() noexcept {
  rlimit limit{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

const rlim_t inherited_memory_lock_limit = memory_lock_limit();

struct Pinning {
  std::atomic<std::uint64_t> pages = 0;
  // The checker has a note for it, which says where, and lets the program go on.
  bool is_checked = software::is_check_wanted();
};

}  // namespace

bool has_capability(int capability) noexcept {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) != 0 ||
         (sets[static_cast<std::size_t>(CAP_TO_INDEX(capability))].effective & CAP_TO_MASK(capability)) != 0;
}

PinnedPages::PinnedPages(std::span<const std::byte> memory, const PinnedPages& replaced) {
  const std::uint64_t page = base::page_size();
  const std::uint64_t pages =
      ((reinterpret_cast<std::uintptr_t>(memory.data()) % page) + memory.size() + page - 1) / page;
  if (pages == 0) {
    refuse(EINVAL, "the length is 0");
  }
  Pinning& pinning = base::per_process<Pinning>();
  const std::uint64_t total = (pinning.pages += pages) - replaced.pinned_.get_deleter().pages;
  pinned_ = {&pinning.pages, Unpin{pages}};
  if (const rlim_t limit = memory_lock_limit(); limit < inherited_memory_lock_limit && total > limit / page &&
                                                !pinning.is_checked && !has_capability(CAP_IPC_LOCK)) {
    refuse(limit == 0 ? EPERM : ENOMEM,
           "the regions would have {} KiB, and the program has lowered its memlock limit to {} KiB",
           total * page / 1024, limit / 1024);
  }
}

}  // namespace verbena::dropin
