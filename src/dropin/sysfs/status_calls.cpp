// The C library's calls that ask about a file.

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "dropin/sysfs/lookup.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the macros' arguments are names.

namespace verbena::dropin::sysfs {
namespace {

static_assert(sizeof(struct stat) == sizeof(struct stat64));

int fill(struct stat* to, const Node& node) noexcept {
  *to = node.status();
  return 0;
}

int fill(struct statx* to, const Node& node) noexcept {
  const struct stat status = node.status();
  *to = {};
  to->stx_mask = STATX_BASIC_STATS;
  to->stx_blksize = static_cast<std::uint32_t>(status.st_blksize);
  to->stx_nlink = static_cast<std::uint32_t>(status.st_nlink);
  to->stx_mode = static_cast<std::uint16_t>(status.st_mode);
  to->stx_ino = status.st_ino;
  to->stx_size = static_cast<std::uint64_t>(status.st_size);
  to->stx_rdev_major = major(status.st_rdev);
  to->stx_rdev_minor = minor(status.st_rdev);
  to->stx_dev_major = major(status.st_dev);
  to->stx_dev_minor = minor(status.st_dev);
  return 0;
}

// A handle is a small file that is in no directory.
bool may_be_handle(mode_t mode, std::uint64_t links, std::uint64_t size) noexcept {
  return S_ISREG(mode) && links == 0 && size < 4096;
}
bool may_be_handle(const struct stat& it) noexcept {
  return may_be_handle(it.st_mode, it.st_nlink, static_cast<std::uint64_t>(it.st_size));
}
bool may_be_handle(const struct statx& it) noexcept {
  return may_be_handle(it.stx_mode, it.stx_nlink, it.stx_size);
}

/// Puts the node's status in place of what the kernel has said of its handle.
template <typename Status>
int correct(int result, int descriptor, Status* status) noexcept {
  const Node* const node = result == 0 && may_be_handle(*status) ? node_behind(descriptor) : nullptr;
  return node != nullptr ? fill(status, *node) : result;
}

template <typename Status, typename PassOn>
int serve_status(int directory, const char* path, int flags, Status* status, PassOn pass_on) {
  if ((flags & AT_EMPTY_PATH) != 0 && (path == nullptr || *path == 0)) {
    return correct(pass_on(path), directory, status);
  }
  return serve(directory, path, links_unless((flags & AT_SYMLINK_NOFOLLOW) != 0), pass_on,
               [&](const Node& node) { return fill(status, node); });
}

template <typename PassOn>
int serve_access(int directory, const char* path, int wanted, int flags, PassOn pass_on) {
  return serve(
      directory, path, links_unless((flags & AT_SYMLINK_NOFOLLOW) != 0), pass_on, [&](const Node& node) {
        return (static_cast<mode_t>(wanted) & ~(node.mode & S_IRWXO)) == 0 ? 0 : failure_of<int>(EACCES);
      });
}

}  // namespace

// Each call has a second name for large files. Programs that were built for a C library before 2.33 use the
// names with an x.
#define VERBENA_STAT(suffix)                                                                                 \
  VERBENA_INTERPOSE(int, stat##suffix, const char* path, struct stat* status) {                              \
    return serve_status(AT_FDCWD, path, 0, status,                                                           \
                        [&](const char* it) { return VERBENA_NEXT(stat##suffix)(it, status); });             \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, lstat##suffix, const char* path, struct stat* status) {                             \
    return serve_status(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, status,                                         \
                        [&](const char* it) { return VERBENA_NEXT(lstat##suffix)(it, status); });            \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, fstatat##suffix, int directory, const char* path, struct stat* status, int flags) { \
    return serve_status(directory, path, flags, status, [&](const char* it) {                                \
      return VERBENA_NEXT(fstatat##suffix)(directory, it, status, flags);                                    \
    });                                                                                                      \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, fstat##suffix, int descriptor, struct stat* status) {                               \
    return correct(VERBENA_NEXT(fstat##suffix)(descriptor, status), descriptor, status);                     \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, __xstat##suffix, int /*version*/, const char* path, struct stat* status) {          \
    return own_stat##suffix(path, status);                                                                   \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, __lxstat##suffix, int /*version*/, const char* path, struct stat* status) {         \
    return own_lstat##suffix(path, status);                                                                  \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, __fxstatat##suffix, int /*version*/, int directory, const char* path,               \
                    struct stat* status, int flags) {                                                        \
    return own_fstatat##suffix(directory, path, status, flags);                                              \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, __fxstat##suffix, int /*version*/, int descriptor, struct stat* status) {           \
    return own_fstat##suffix(descriptor, status);                                                            \
  }
VERBENA_STAT()
VERBENA_STAT(64)

VERBENA_INTERPOSE(int, statx, int directory, const char* path, int flags, unsigned mask,
                  struct statx* status) {
  return serve_status(directory, path, flags, status, [&](const char* it) {
    return VERBENA_NEXT(statx)(directory, it, flags, mask, status);
  });
}

#define VERBENA_ACCESS(name)                                                             \
  VERBENA_INTERPOSE(int, name, const char* path, int wanted) {                           \
    return serve_access(AT_FDCWD, path, wanted, 0,                                       \
                        [&](const char* it) { return VERBENA_NEXT(name)(it, wanted); }); \
  }
VERBENA_ACCESS(access)
VERBENA_ACCESS(eaccess)
VERBENA_ACCESS(euidaccess)

VERBENA_INTERPOSE(int, faccessat, int directory, const char* path, int wanted, int flags) {
  return serve_access(directory, path, wanted, flags,
                      [&](const char* it) { return VERBENA_NEXT(faccessat)(directory, it, wanted, flags); });
}

// A node has no extended attributes. `ls -l` asks.
#define VERBENA_XATTR(get, list, links)                                                               \
  VERBENA_INTERPOSE(ssize_t, get, const char* path, const char* name, void* to, std::size_t room) {   \
    return serve(                                                                                     \
        AT_FDCWD, path, links, [&](const char* it) { return VERBENA_NEXT(get)(it, name, to, room); }, \
        [](const Node& /*node*/) { return failure_of<ssize_t>(ENODATA); });                           \
  }                                                                                                   \
  VERBENA_INTERPOSE(ssize_t, list, const char* path, char* to, std::size_t room) {                    \
    return serve(                                                                                     \
        AT_FDCWD, path, links, [&](const char* it) { return VERBENA_NEXT(list)(it, to, room); },      \
        [](const Node& /*node*/) { return 0; });                                                      \
  }
VERBENA_XATTR(getxattr, listxattr, Links::follow)
VERBENA_XATTR(lgetxattr, llistxattr, Links::keep_last)

}  // namespace verbena::dropin::sysfs

// NOLINTEND(bugprone-macro-parentheses)
