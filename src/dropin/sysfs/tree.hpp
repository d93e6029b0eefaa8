#pragma once

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace verbena::dropin {
class AdapterPort;
}  // namespace verbena::dropin

// What the kernel would show of the adapters, in /sys and /dev. None of it is in a file system: the calls of
// the C library that take a path answer from here.
namespace verbena::dropin::sysfs {

/// The adapters are in a PCI domain that no machine has.
inline constexpr std::string_view pci_domain = "7662:";

struct Node {
  /// Empty if reading is to fail, as it does for the type of an unused GID.
  using Read = std::function<std::optional<std::string>()>;

  [[nodiscard]] std::string_view name() const noexcept {
    return std::string_view(path).substr(path.rfind('/') + 1);
  }
  [[nodiscard]] struct stat status() const noexcept;
  /// Whether its adapter has been removed.
  [[nodiscard]] bool is_gone() const noexcept;

  std::string path;  ///< With no link in it.
  mode_t mode = 0;
  ino_t number = 0;
  dev_t device = 0;
  std::string target{};  ///< Of a link.
  Read read{};
  std::vector<const Node*> children{};
  const AdapterPort* port = nullptr;  ///< Of the adapter that it goes with.
};

/// Whether `name` in the host's `directory` is the tree's to answer for, and so hides what the host has
/// there. It does not make the tree.
bool is_claimed(std::string_view directory, std::string_view name) noexcept;
/// Whether it is one of the host's directories on the way to those names. The root is "".
bool is_on_the_way(std::string_view directory) noexcept;

/// Null if there is none. `path` has no link in it. The first call makes the tree, and may throw.
const Node* find(std::string_view path);

}  // namespace verbena::dropin::sysfs
