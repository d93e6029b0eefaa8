#pragma once

// What the library tells the ThreadSanitizer of a program that was built with it, when the library was not.
//
// The sanitizer then sees our calls of memcpy(), malloc() and the mutexes, but not the atomics that order
// them, and would report races that are none. Our mutexes would also order the program's threads by chance,
// and so hide races of its own. So it is told to ignore all that we do, as it cannot see an adapter either,
// and then told of the order that the verbs promise.

#include <atomic>

#if defined(__SANITIZE_THREAD__)
#define VERBENA_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define VERBENA_THREAD_SANITIZER
#endif
#endif

#if defined(__SANITIZE_ADDRESS__)
#define VERBENA_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define VERBENA_ADDRESS_SANITIZER
#endif
#endif

// These are null unless the sanitizer's library is loaded.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsBegin(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsEnd(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncEnd(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
}
// NOLINTEND(readability-identifier-naming)

namespace verbena::base {

inline constinit std::atomic<bool> hides_from_sanitizer = false;

/// Makes the rest of this file take effect, if the program has the sanitizer and the library does not. It is
/// for the drop-in libraries, whose threads run none of the program's code.
inline void start_hiding_from_sanitizer() noexcept {
#ifndef VERBENA_THREAD_SANITIZER
  if (&__tsan_acquire != nullptr) [[unlikely]] {
    hides_from_sanitizer.store(true, std::memory_order_relaxed);
  }
#endif
}

inline bool is_foreign_to_sanitizer() noexcept {
  return hides_from_sanitizer.load(std::memory_order_relaxed);
}

/// Until the end of the scope, the sanitizer ignores this thread's reads, writes and locks. It may be nested.
class HiddenFromSanitizer {
 public:
  HiddenFromSanitizer() noexcept {
    if (is_foreign_to_sanitizer()) [[unlikely]] {
      AnnotateIgnoreReadsBegin("", 0);  // It covers writes too.
      AnnotateIgnoreSyncBegin("", 0);
    }
  }
  HiddenFromSanitizer(const HiddenFromSanitizer&) = delete;
  HiddenFromSanitizer& operator=(const HiddenFromSanitizer&) = delete;
  ~HiddenFromSanitizer() {
    if (is_foreign_to_sanitizer()) [[unlikely]] {
      AnnotateIgnoreSyncEnd("", 0);
      AnnotateIgnoreReadsEnd("", 0);
    }
  }
};

// What a thread did before it published to `object` is seen by one that has then taken from it. Neither works
// while the thread is hidden.

inline void publish_for_sanitizer(void* object) noexcept {
  if (is_foreign_to_sanitizer()) [[unlikely]] {
    __tsan_release(object);
  }
}

inline void take_for_sanitizer(void* object) noexcept {
  if (is_foreign_to_sanitizer()) [[unlikely]] {
    __tsan_acquire(object);
  }
}

}  // namespace verbena::base
