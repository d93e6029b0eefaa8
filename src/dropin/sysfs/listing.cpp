#include "dropin/sysfs/listing.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstring>
#include <memory>

namespace verbena::dropin::sysfs {

void Listing::add(std::string_view name, ino_t number, unsigned char type) {
  dirent64& entry = entries_.emplace_back();
  entry.d_ino = number;
  entry.d_off = std::ssize(entries_);
  entry.d_reclen = sizeof entry;
  entry.d_type = type;
  name.copy(entry.d_name, sizeof entry.d_name - 1);
}

DIR* Listing::open(const Node& node, int descriptor) {
  if (!S_ISDIR(node.mode)) {
    errno = ENOTDIR;
    return nullptr;
  }
  auto listing = std::make_unique<Listing>();
  listing->descriptor_ = descriptor;
  listing->add(".", node.number, DT_DIR);
  listing->add("..", node.number, DT_DIR);
  for (const Node* child : node.children) {
    if (!child->is_gone()) {
      listing->add(child->name(), child->number, IFTODT(child->mode));
    }
  }
  return reinterpret_cast<DIR*>(listing.release());
}

DIR* Listing::merge(std::string_view path, DIR* host) {
  const std::unique_ptr<DIR, int (*)(DIR*)> owner(host, ::closedir);
  auto listing = std::make_unique<Listing>();
  while (const dirent64* const entry =
             ::readdir64(host)) {  // NOLINT(concurrency-mt-unsafe): it is ours alone.
    if (!is_claimed(path, entry->d_name)) {
      listing->add(entry->d_name, entry->d_ino, entry->d_type);
    }
  }
  listing->add("infiniband", 1, DT_DIR);
  if (is_claimed(path, "infiniband_verbs")) {
    listing->add("infiniband_verbs", 1, DT_DIR);
  }
  listing->descriptor_ = ::fcntl(::dirfd(host), F_DUPFD_CLOEXEC, 0);
  return listing->descriptor_ >= 0 ? reinterpret_cast<DIR*>(listing.release()) : nullptr;
}

Listing* Listing::of(DIR* stream) noexcept {
  int mark = 0;
  if (stream != nullptr) {
    std::memcpy(&mark, stream, sizeof mark);
  }
  return mark == own_mark ? reinterpret_cast<Listing*>(stream) : nullptr;
}

}  // namespace verbena::dropin::sysfs
