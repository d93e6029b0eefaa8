// The C library's calls that list a directory or go into one.

#include <dirent.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "base/scope_exit.hpp"
#include "dropin/sysfs/listing.hpp"
#include "dropin/sysfs/lookup.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the macros' arguments are names.

namespace verbena::dropin::sysfs {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64) && sizeof(glob_t) == sizeof(glob64_t));

using Filter = int (*)(const dirent64*);
using Comparison = int (*)(const dirent64**, const dirent64**);

DIR* list_node(const Node& node) {
  const int descriptor = open_node(node, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) {
    return nullptr;
  }
  base::ScopeExit undo([&] { ::close(descriptor); });
  DIR* const stream = Listing::open(node, descriptor);
  undo.dismiss();
  return stream;
}

/// As scandir(), whose caller frees the array and each entry.
int scan_node(const Node& node, dirent64*** result, Filter filter, Comparison compare) {
  const std::unique_ptr<Listing> listing(Listing::of(Listing::open(node, -1)));
  if (!listing) {
    return -1;
  }
  const auto allocate = [](std::size_t size) {
    std::unique_ptr<void, void (*)(void*)> block(std::malloc(size), std::free);
    return block ? std::move(block) : throw std::bad_alloc();
  };
  std::vector<decltype(allocate(0))> chosen;
  while (const dirent64* const entry = listing->next()) {
    if (filter == nullptr || filter(entry) != 0) {
      std::memcpy(chosen.emplace_back(allocate(sizeof *entry)).get(), entry, sizeof *entry);
    }
  }
  *result = static_cast<dirent64**>(allocate((chosen.size() + 1) * sizeof(dirent64*)).release());
  std::ranges::transform(chosen, *result,
                         [](auto& block) { return static_cast<dirent64*>(block.release()); });
  if (compare != nullptr) {
    std::sort(*result, *result + chosen.size(),
              [&](const dirent64* a, const dirent64* b) { return compare(&a, &b) < 0; });
  }
  return static_cast<int>(chosen.size());
}

/// As getcwd(), after that has failed.
char* name_working_node(char* to, std::size_t room) noexcept {
  const Node* const node = errno == ENOENT ? node_behind(AT_FDCWD) : nullptr;
  if (node == nullptr) {
    return nullptr;
  }
  const std::size_t size = node->path.size() + 1;
  if (room < size && (to != nullptr || room != 0)) {
    return failure_of<char*>(ERANGE);
  }
  void* const place = to != nullptr ? to : std::malloc(std::max(room, size));
  return place != nullptr ? static_cast<char*>(std::memcpy(place, node->path.c_str(), size)) : nullptr;
}

}  // namespace

VERBENA_INTERPOSE(DIR*, opendir, const char* path) {
  DIR* const stream = serve(
      AT_FDCWD, path, Links::follow, [](const char* it) { return VERBENA_NEXT(opendir)(it); }, list_node);
  std::string_view text = stream != nullptr ? path : "";
  text = text.substr(0, text.find_last_not_of('/') + 1);
  return is_claimed(text, "infiniband") ? guarded([&] { return Listing::merge(text, stream); }) : stream;
}

VERBENA_INTERPOSE(DIR*, fdopendir, int descriptor) {
  DIR* const stream = VERBENA_NEXT(fdopendir)(descriptor);
  const Node* const node = stream == nullptr && errno == ENOTDIR ? node_behind(descriptor) : nullptr;
  return node != nullptr ? guarded([&] { return Listing::open(*node, descriptor); }) : stream;
}

VERBENA_INTERPOSE(int, closedir, DIR* stream) {
  const std::unique_ptr<Listing> listing(Listing::of(stream));
  return listing ? base::uncancelled(::close, listing->descriptor()) : VERBENA_NEXT(closedir)(stream);
}

VERBENA_INTERPOSE(int, dirfd, DIR* stream) {
  const Listing* const listing = Listing::of(stream);
  return listing != nullptr ? listing->descriptor() : VERBENA_NEXT(dirfd)(stream);
}

VERBENA_INTERPOSE(long, telldir, DIR* stream) {
  const Listing* const listing = Listing::of(stream);
  return listing != nullptr ? listing->tell() : VERBENA_NEXT(telldir)(stream);
}

VERBENA_INTERPOSE(void, seekdir, DIR* stream, long position) {
  Listing* const listing = Listing::of(stream);
  return listing != nullptr ? listing->seek(position) : VERBENA_NEXT(seekdir)(stream, position);
}

VERBENA_INTERPOSE(void, rewinddir, DIR* stream) {
  Listing* const listing = Listing::of(stream);
  return listing != nullptr ? listing->seek(0) : VERBENA_NEXT(rewinddir)(stream);
}

// Each of these has a second name for large files.
#define VERBENA_READ_DIRECTORY(readdir, readdir_r, scandir)                                                  \
  VERBENA_INTERPOSE(dirent64*, readdir, DIR* stream) {                                                       \
    Listing* const listing = Listing::of(stream);                                                            \
    return listing != nullptr ? listing->next() : VERBENA_NEXT(readdir)(stream);                             \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, readdir_r, DIR* stream, dirent64* to, dirent64** result) {                          \
    Listing* const listing = Listing::of(stream);                                                            \
    if (listing == nullptr) {                                                                                \
      return VERBENA_NEXT(readdir_r)(stream, to, result);                                                    \
    }                                                                                                        \
    const dirent64* const entry = listing->next();                                                           \
    *result = entry != nullptr ? to : nullptr;                                                               \
    if (entry != nullptr) {                                                                                  \
      std::memcpy(to, entry, offsetof(dirent64, d_name) + std::strlen(entry->d_name) + 1);                   \
    }                                                                                                        \
    return 0;                                                                                                \
  }                                                                                                          \
  VERBENA_INTERPOSE(int, scandir, const char* path, dirent64*** result, Filter filter, Comparison compare) { \
    return serve(                                                                                            \
        AT_FDCWD, path, Links::follow,                                                                       \
        [&](const char* it) { return VERBENA_NEXT(scandir)(it, result, filter, compare); },                  \
        [&](const Node& node) { return scan_node(node, result, filter, compare); });                         \
  }
VERBENA_READ_DIRECTORY(readdir, readdir_r, scandir)
VERBENA_READ_DIRECTORY(readdir64, readdir64_r, scandir64)

// The C library's glob() does not call its own public names, but it takes others.
#define VERBENA_GLOB(glob)                                                                           \
  VERBENA_INTERPOSE(int, glob, const char* pattern, int flags, int (*on_error)(const char*, int),    \
                    glob64_t* found) {                                                               \
    if ((flags & GLOB_ALTDIRFUNC) != 0 || found == nullptr || !may_lead_inside(AT_FDCWD, pattern)) { \
      return VERBENA_NEXT(glob)(pattern, flags, on_error, found);                                    \
    }                                                                                                \
    found->gl_opendir = [](const char* path) -> void* { return own_opendir(path); };                 \
    found->gl_readdir = [](void* stream) { return own_readdir64(static_cast<DIR*>(stream)); };       \
    found->gl_closedir = [](void* stream) { own_closedir(static_cast<DIR*>(stream)); };              \
    found->gl_stat = ::stat64;                                                                       \
    found->gl_lstat = ::lstat64;                                                                     \
    return VERBENA_NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);                    \
  }
VERBENA_GLOB(glob)
VERBENA_GLOB(glob64)

VERBENA_INTERPOSE(int, chdir, const char* path) {
  return serve(
      AT_FDCWD, path, Links::follow, [](const char* it) { return VERBENA_NEXT(chdir)(it); }, enter_node);
}

VERBENA_INTERPOSE(int, fchdir, int descriptor) {
  const int result = VERBENA_NEXT(fchdir)(descriptor);
  const Node* const node = result != 0 && errno == ENOTDIR ? node_behind(descriptor) : nullptr;
  return node != nullptr ? guarded([&] { return enter_node(*node); }) : result;
}

VERBENA_INTERPOSE(char*, getcwd, char* to, std::size_t room) {
  char* const result = VERBENA_NEXT(getcwd)(to, room);
  return result != nullptr ? result : name_working_node(to, room);
}

VERBENA_INTERPOSE(char*, __getcwd_chk, char* to, std::size_t room, std::size_t size) {
  return room <= size ? own_getcwd(to, room) : VERBENA_NEXT(__getcwd_chk)(to, room, size);
}

VERBENA_INTERPOSE(char*, get_current_dir_name, void) {
  char* const result = VERBENA_NEXT(get_current_dir_name)();
  return result != nullptr ? result : name_working_node(nullptr, 0);
}

}  // namespace verbena::dropin::sysfs

// NOLINTEND(bugprone-macro-parentheses)
