// The C library's calls that open a file or read a link.

#include <unistd.h>

#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dropin/sysfs/lookup.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the macros' arguments are names.

namespace verbena::dropin::sysfs {
namespace {

/// It takes no command, but programs open a device to see whether they may.
constexpr const char* device_stand_in = "/dev/null";

template <typename PassOn>
int serve_open(int directory, const char* path, int flags, PassOn pass_on) {
  return serve(directory, path, links_unless((flags & O_NOFOLLOW) != 0), pass_on, [&](const Node& node) {
    return S_ISCHR(node.mode) ? pass_on(device_stand_in) : open_node(node, flags);
  });
}

bool takes_mode(int flags) noexcept { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

FILE* open_stream(const Node& node, std::string_view mode) {
  mode = mode.substr(0, mode.find(','));
  const bool only_reads = mode.starts_with('r') && mode.find('+') == std::string_view::npos;
  const int file = open_node(
      node, (only_reads ? O_RDONLY : O_RDWR) | (mode.find('e') != std::string_view::npos ? O_CLOEXEC : 0));
  FILE* const stream = file >= 0 ? ::fdopen(file, "r") : nullptr;
  if (stream == nullptr && file >= 0) {
    ::close(file);
  }
  return stream;
}

template <typename PassOn>
ssize_t serve_readlink(int directory, const char* path, char* to, std::size_t room, PassOn pass_on) {
  return serve(directory, path, Links::keep_last, pass_on, [&](const Node& node) {
    return S_ISLNK(node.mode) ? static_cast<ssize_t>(node.target.copy(to, room))
                              : failure_of<ssize_t>(EINVAL);
  });
}

template <typename PassOn>
char* serve_realpath(const char* path, char* to, PassOn pass_on) {
  return serve(AT_FDCWD, path, Links::follow, pass_on, [&](const Node& node) {
    return to != nullptr ? static_cast<char*>(std::memcpy(to, node.path.c_str(), node.path.size() + 1))
                         : ::strdup(node.path.c_str());
  });
}

}  // namespace

// Each call has a second name for large files, and those with a flag or a buffer one for _FORTIFY_SOURCE.
#define VERBENA_OPEN(open, openat, fopen)                                                                \
  VERBENA_INTERPOSE(int, open, const char* path, int flags, ...) {                                       \
    std::va_list rest;                                                                                   \
    va_start(rest, flags);                                                                               \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                                    \
    va_end(rest);                                                                                        \
    return serve_open(AT_FDCWD, path, flags,                                                             \
                      [&](const char* it) { return VERBENA_NEXT(open)(it, flags, mode); });              \
  }                                                                                                      \
  VERBENA_INTERPOSE(int, openat, int directory, const char* path, int flags, ...) {                      \
    std::va_list rest;                                                                                   \
    va_start(rest, flags);                                                                               \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                                    \
    va_end(rest);                                                                                        \
    return serve_open(directory, path, flags,                                                            \
                      [&](const char* it) { return VERBENA_NEXT(openat)(directory, it, flags, mode); }); \
  }                                                                                                      \
  VERBENA_INTERPOSE(FILE*, fopen, const char* path, const char* mode) {                                  \
    const auto pass_on = [&](const char* it) { return VERBENA_NEXT(fopen)(it, mode); };                  \
    return serve(AT_FDCWD, path, Links::follow, pass_on, [&](const Node& node) {                         \
      return S_ISCHR(node.mode) ? pass_on(device_stand_in) : open_stream(node, mode);                    \
    });                                                                                                  \
  }
VERBENA_OPEN(open, openat, fopen)
VERBENA_OPEN(open64, openat64, fopen64)

#define VERBENA_FORTIFIED_OPEN(open, openat)                                                                 \
  VERBENA_INTERPOSE(int, open, const char* path, int flags) {                                                \
    return serve_open(AT_FDCWD, path, flags, [&](const char* it) { return VERBENA_NEXT(open)(it, flags); }); \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, openat, int directory, const char* path, int flags) {                               \
    return serve_open(directory, path, flags,                                                                \
                      [&](const char* it) { return VERBENA_NEXT(openat)(directory, it, flags); });           \
  }
VERBENA_FORTIFIED_OPEN(__open_2, __openat_2)
VERBENA_FORTIFIED_OPEN(__open64_2, __openat64_2)

VERBENA_INTERPOSE(ssize_t, readlink, const char* path, char* to, std::size_t room) {
  return serve_readlink(AT_FDCWD, path, to, room,
                        [&](const char* it) { return VERBENA_NEXT(readlink)(it, to, room); });
}

VERBENA_INTERPOSE(ssize_t, readlinkat, int directory, const char* path, char* to, std::size_t room) {
  return serve_readlink(directory, path, to, room,
                        [&](const char* it) { return VERBENA_NEXT(readlinkat)(directory, it, to, room); });
}

VERBENA_INTERPOSE(char*, realpath, const char* path, char* to) {
  return serve_realpath(path, to, [&](const char* it) { return VERBENA_NEXT(realpath)(it, to); });
}

VERBENA_INTERPOSE(char*, canonicalize_file_name, const char* path) { return own_realpath(path, nullptr); }

// A buffer that is too small is for the C library to report.

VERBENA_INTERPOSE(ssize_t, __readlink_chk, const char* path, char* to, std::size_t room, std::size_t size) {
  return room <= size ? own_readlink(path, to, room) : VERBENA_NEXT(__readlink_chk)(path, to, room, size);
}

VERBENA_INTERPOSE(ssize_t, __readlinkat_chk, int directory, const char* path, char* to, std::size_t room,
                  std::size_t size) {
  return room <= size ? own_readlinkat(directory, path, to, room)
                      : VERBENA_NEXT(__readlinkat_chk)(directory, path, to, room, size);
}

VERBENA_INTERPOSE(char*, __realpath_chk, const char* path, char* to, std::size_t size) {
  return size >= PATH_MAX ? own_realpath(path, to) : VERBENA_NEXT(__realpath_chk)(path, to, size);
}

}  // namespace verbena::dropin::sysfs

// NOLINTEND(bugprone-macro-parentheses)
