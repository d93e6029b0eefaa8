#pragma once

#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "base/descriptor.hpp"
#include "dropin/boundary.hpp"

namespace verbena::dropin {

/// What stands behind a number that the r* calls hand out: an rsocket, or a repoll set. A forked child has
/// none of its parent's.
class File {
 public:
  /// The descriptor keeps the number apart from those of the kernel's files.
  explicit File(base::Descriptor descriptor) noexcept : descriptor_(std::move(descriptor)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  /// Makes its number lead to it, and returns that.
  static int publish(std::shared_ptr<File> file);
  /// Null for a number that is not ours.
  static std::shared_ptr<File> find(int number);

  /// Its number no longer leads to it. Calls that are under way still hold it.
  virtual void on_closed() {}

  [[nodiscard]] bool blocks() const noexcept { return (status_flags & O_NONBLOCK) == 0; }

  std::atomic<int> status_flags = 0;
  std::atomic<int> descriptor_flags = 0;  // They are only remembered: nothing of ours outlives exec().

 protected:
  base::Descriptor descriptor_;
};

/// Throws with the `errno` of `open`, if that fails.
template <typename Open>
base::Descriptor take_number(Open open) {
  base::Descriptor descriptor = base::Descriptor::try_open(open);
  if (!descriptor) {
    refuse(errno, "no descriptor is left");
  }
  return descriptor;
}

/// Throws unless `number` is that of a `Kind`.
template <typename Kind>
std::shared_ptr<Kind> file_as(int number) {
  auto file = std::dynamic_pointer_cast<Kind>(File::find(number));
  if (!file) {
    decline(EBADF, "{} is no {}", number, Kind::kind);
  }
  return file;
}

/// Runs `body(file)`, and returns what that does, or -1.
template <typename Kind, typename Body>
auto file_call(const char* call, int number, Body body) noexcept {
  return value_call(call, [&] { return body(*file_as<Kind>(number)); });
}

}  // namespace verbena::dropin
