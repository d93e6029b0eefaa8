#pragma once

#include <fcntl.h>

#include <cerrno>
#include <string>
#include <type_traits>

#include "base/cancellation.hpp"
#include "base/sanitizers.hpp"
#include "dropin/interposing.hpp"
#include "dropin/sysfs/handles.hpp"

// Decides who answers a call for a path: the tree, or the definition that ours hides. Nearly every call is
// for the latter, and gets there after a look at its text, with no allocation or lock.
namespace verbena::dropin::sysfs {

enum class Links : bool { keep_last, follow };

constexpr Links links_unless(bool keeps_last) noexcept {
  return keeps_last ? Links::keep_last : Links::follow;
}

/// Where a path leads. With none of these, it has never been in the tree.
struct Place {
  const Node* node = nullptr;
  int failure = 0;
  std::string elsewhere{};  ///< It has left the tree again, for this path of the host's.
};

/// False for most paths that do not lead into the tree, and for those that start from a node's descriptor.
bool may_lead_inside(int directory, const char* path) noexcept;
Place look_up(int directory, const char* path, Links links);

/// Sets `errno` for the exception that is being handled, and says why.
void report_failure() noexcept;

template <typename Result>
Result failure_of(int number) noexcept {
  errno = number;
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

/// Runs our own part of a call of the C library's.
template <typename Body>
auto guarded(Body body) noexcept -> decltype(body()) {
  const base::CancellationGuard no_cancel;
  base::start_hiding_from_sanitizer();
  const base::HiddenFromSanitizer hidden;
  try {
    return body();
  } catch (...) {
    report_failure();
    return failure_of<decltype(body())>(errno);
  }
}

/// node_of(), which keeps `errno`.
inline const Node* node_behind(int descriptor) noexcept {
  const int number = errno;
  const Node* const node = guarded([&] { return node_of(descriptor); });
  errno = number;
  return node;
}

/// Returns `answer(node)` or `pass_on(path)`. The latter may be a cancellation point.
template <typename PassOn, typename Answer>
auto serve(int directory, const char* path, Links links, PassOn pass_on, Answer answer) {
  using Result = decltype(pass_on(path));
  if (!may_lead_inside(directory, path)) [[likely]] {
    // A node's descriptor is a file to the kernel, so that is how one shows.
    const Result result = pass_on(path);
    const bool has_failed = result == failure_of<Result>(errno);
    if (!has_failed || errno != ENOTDIR || directory == AT_FDCWD || node_behind(directory) == nullptr) {
      return result;
    }
  }
  const int number = errno;
  Place place;
  if (guarded([&] { return place = look_up(directory, path, links), 0; }) != 0 || place.failure != 0) {
    return failure_of<Result>(place.failure != 0 ? place.failure : errno);
  }
  errno = number;
  if (place.node != nullptr) {
    return guarded([&]() -> Result { return answer(*place.node); });
  }
  return pass_on(place.elsewhere.empty() ? path : place.elsewhere.c_str());
}

}  // namespace verbena::dropin::sysfs

/// Starts the definition of the C library's `name`. To the compiler it is `own_name`, so that it clashes with
/// none of the system headers' inline wrappers, renamings and attributes.
#define VERBENA_INTERPOSE(Result, name, ...)                \
  extern "C" Result own_##name(__VA_ARGS__) __asm__(#name); \
  extern "C" Result own_##name(__VA_ARGS__)

#define VERBENA_NEXT(name) (::verbena::dropin::next_definition<&own_##name>(#name))
