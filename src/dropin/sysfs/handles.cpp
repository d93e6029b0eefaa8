#include "dropin/sysfs/handles.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include <utility>
#include "base/kernel.hpp"
#include "base/scope_exit.hpp"

namespace verbena::dropin::sysfs {
namespace {

/// A handle's name is this, six more characters, and the node's path.
constexpr std::string_view handle_mark = "verbena-sysfs.";
constexpr std::string_view handle_tag = "XXXXXX";

enum class Whereabouts : std::uint8_t { unknown, outside, anywhere };
// It never goes back to `outside`, since a child of vfork() that leaves would say so for its parent too.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
constinit std::atomic<Whereabouts> whereabouts = Whereabouts::unknown;

int fail_with(int number) noexcept {
  errno = number;
  return -1;
}

/// The stand-in is as deep as the node, so that `..` leads to none of the host's files.
int enter_below(std::string path, const Node& node) {
  path.append("/").append(handle_mark).append(handle_tag);
  path.reserve(path.size() + node.path.size());
  const std::size_t top = path.size();
  if (::mkdtemp(path.data()) == nullptr) {
    return -1;
  }
  const base::ScopeExit remove([&] {
    const int number = errno;
    for (; path.size() >= top; path.resize(path.rfind('/'))) {
      ::rmdir(path.c_str());
    }
    errno = number;
  });
  for (std::size_t end = 0; end != std::string::npos;) {
    const std::size_t start = std::exchange(end, node.path.find('/', end + 1));
    if (::mkdir(path.append(node.path, start, end - start).c_str(), S_IRWXU) != 0) {
      return -1;
    }
  }
  whereabouts = Whereabouts::anywhere;
  return static_cast<int>(::syscall(SYS_chdir, path.c_str()));
}

}  // namespace

int open_node(const Node& node, int flags) {
  const bool is_only_path = (flags & O_PATH) != 0;
  if ((flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL)) {
    return fail_with(EEXIST);
  }
  if ((flags & O_DIRECTORY) != 0 && !S_ISDIR(node.mode)) {
    return fail_with(ENOTDIR);
  }
  if (S_ISLNK(node.mode) && !is_only_path) {
    return fail_with(ELOOP);
  }
  if ((flags & O_ACCMODE) != O_RDONLY) {
    return fail_with(S_ISDIR(node.mode) ? EISDIR : EACCES);
  }
  const bool closes_on_exec = (flags & O_CLOEXEC) != 0;
  std::string text;
  if (node.read && !is_only_path) {
    const std::optional<std::string> line = node.read();
    if (!line) {
      return kernel::epoll_create1(closes_on_exec ? EPOLL_CLOEXEC : 0);  // Reading one fails with EINVAL.
    }
    text = *line + '\n';
  }
  const std::string name = std::string(handle_mark).append(handle_tag).append(node.path);
  const int file = ::memfd_create(name.c_str(), MFD_ALLOW_SEALING | (closes_on_exec ? MFD_CLOEXEC : 0U));
  if (file >= 0 && (::pwrite(file, text.data(), text.size(), 0) < 0 ||
                    ::fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) != 0)) {
    const int number = errno;
    ::close(file);
    return fail_with(number);
  }
  return file;
}

const Node* node_of(int descriptor) {
  const Origin origin = origin_of(descriptor);
  return origin.is_node ? find(origin.path) : nullptr;
}

int enter_node(const Node& node) {
  if (!S_ISDIR(node.mode)) {
    return fail_with(ENOTDIR);
  }
  for (const char* place : {"/dev/shm", "/tmp", static_cast<const char*>(::secure_getenv("TMPDIR"))}) {
    if (place != nullptr && *place == '/' && enter_below(place, node) == 0) {
      return 0;
    }
  }
  return -1;
}

bool may_have_entered() noexcept {
  if (Whereabouts before = whereabouts; before == Whereabouts::unknown) {
    const int number = errno;
    char no_room = 0;
    const bool is_removed = ::syscall(SYS_getcwd, &no_room, sizeof no_room) < 0 && errno == ENOENT;
    whereabouts.compare_exchange_strong(before, is_removed ? Whereabouts::anywhere : Whereabouts::outside);
    errno = number;
  }
  return whereabouts == Whereabouts::anywhere;
}

Origin origin_of(int directory) {
  constexpr std::string_view removed = " (deleted)";
  const std::string link =
      directory == AT_FDCWD ? "/proc/thread-self/cwd" : "/proc/thread-self/fd/" + std::to_string(directory);
  std::string name(PATH_MAX, '\0');
  const long size = ::syscall(SYS_readlinkat, AT_FDCWD, link.c_str(), name.data(), name.size());
  name.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  const std::size_t mark = name.rfind(handle_mark);
  const std::size_t start = name.find('/', mark);
  if (start == std::string::npos || !name.ends_with(removed)) {
    return {.path = std::move(name)};
  }
  return {.path = name.substr(start, name.size() - removed.size() - start), .is_node = true};
}

}  // namespace verbena::dropin::sysfs
