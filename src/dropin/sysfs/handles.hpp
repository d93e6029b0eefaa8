#pragma once

#include <string>

#include "dropin/sysfs/tree.hpp"

// The kernel's objects that stand for a node: a descriptor, and the working directory. Each carries the
// node's path in its name, which /proc tells. So it needs no table of ours, and outlasts dup(), fork() and
// exec(). A call that fails returns -1 and sets `errno`.
namespace verbena::dropin::sysfs {

/// A memory file with what the node holds now. `flags` are those of open(). It is not for a device.
int open_node(const Node& node, int flags);
/// Null unless open_node() has made it.
const Node* node_of(int descriptor);

/// Makes an empty directory the working one, and removes it at once.
int enter_node(const Node& node);
/// False if the working directory is sure to be the host's. It needs no system call after the first.
bool may_have_entered() noexcept;

struct Origin {
  std::string path;  ///< Empty if the kernel does not tell.
  bool is_node = false;
};
/// What a relative path starts from: a descriptor, or AT_FDCWD.
Origin origin_of(int directory);

}  // namespace verbena::dropin::sysfs
