#include "provider/software/instruments/releases.hpp"

#include <dlfcn.h>

#include <atomic>

#include "base/fork.hpp"
#include "provider/software/instruments/instruments.hpp"
#include "provider/software/memory/backing.hpp"

namespace verbena::software {
namespace {

// A forked child has no regions until it has instruments of its own, so it never uses its parent's.
constinit std::atomic<const Seams*> told_of_releases = nullptr;

void on_release(const happening::Released& release, const Seams& (*origin)()) noexcept {
  using How = happening::Released::How;
  if (OwnHeapUse::depth != 0 || !Backing::overlaps(release.range)) {
    return;
  }
  told_of_releases.load()->tell(release);
  if (origin == &instruments) {
    return;  // The drop-in sees to its own regions.
  }
  if (release.how == How::unmapped) {
    Backing::lose(release.range);
  } else if (release.how == How::emptied) {
    Backing::lose_if_private(release.range);
  } else if (release.range.size() >= base::page_size()) {
    Backing::guard(release.range);
  }
}

}  // namespace

void watch_releases(const Seams& seams) noexcept {
  if (told_of_releases.exchange(&seams) != nullptr) {
    return;
  }
  if (void* const subscribe = ::dlsym(RTLD_DEFAULT, release_subscription)) {
    reinterpret_cast<void (*)(ReleaseWatcher)>(subscribe)(on_release);
  }
}

}  // namespace verbena::software
