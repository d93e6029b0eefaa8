// Two paths at which programs look for a device, outside the libraries. UCX skips a device that has no node,
// and rdma-core's tests ask sysfs for its network interface. Every other path goes on untouched.

#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <string_view>

#include "dropin/interposing.hpp"

namespace verbena::dropin {
namespace {

class MappedPath {
 public:
  explicit MappedPath(const char* given) noexcept
      : path_(given) {  // NOLINT(cppcoreguidelines-pro-type-member-init)
    constexpr std::string_view interfaces = "/sys/class/infiniband/verbena0/device/net";
    const char* volatile const checked =
        given;  // The C library declares it non-null, and the kernel takes null.
    const std::string_view path = checked != nullptr ? given : "";
    if (path == "/dev/infiniband/uverbs0") {
      path_ = "/dev/null";
    } else if (Dl_info self{}; path.starts_with(interfaces) && ::dladdr(interfaces.data(), &self) != 0) {
      // The folder `net` beside this library lists `lo`.
      const auto folder = static_cast<int>(std::string_view(self.dli_fname).rfind('/') + 1);
      std::snprintf(own_.data(), own_.size(), "%.*snet%s", folder, self.dli_fname, given + interfaces.size());
      path_ = own_.data();
    }
  }

  [[nodiscard]] const char* get() const noexcept { return path_; }

 private:
  const char* path_;
  std::array<char, 1024> own_;
};

}  // namespace

extern "C" {

int stat(const char* path, struct ::stat* status) noexcept {
  return next_definition<&::stat>("stat")(MappedPath(path).get(), status);
}

int stat64(const char* path, struct ::stat64* status) noexcept {
  return next_definition<&::stat64>("stat64")(MappedPath(path).get(), status);
}

// What programs call that were built for a C library before 2.33.
int __xstat(int /*version*/, const char* path, struct ::stat* status) noexcept {
  return ::stat(path, status);
}

int statx(int folder, const char* path, int flags, unsigned mask, struct ::statx* status) noexcept {
  return next_definition<&::statx>("statx")(folder, MappedPath(path).get(), flags, mask, status);
}

int access(const char* path, int mode) noexcept {
  return next_definition<&::access>("access")(MappedPath(path).get(), mode);
}

DIR* opendir(const char* path) { return next_definition<&::opendir>("opendir")(MappedPath(path).get()); }

}  // extern "C"

}  // namespace verbena::dropin
