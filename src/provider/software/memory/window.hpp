#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "provider/software/memory/key_table.hpp"

namespace verbena::software {

/// What a window is to open.
struct WindowBinding {
  std::uint32_t key = 0;  // The window's next.
  std::uint32_t region = 0;
  bool region_takes_windows = false;
  Access access = Access::none;
  bool is_zero_based = false;
  std::uint64_t address = 0;  // In the region.
  std::uint64_t length = 0;
};

/// The memory windows of one protection domain. A window is a remote key of its own for a part of a region.
/// All its keys differ in the low byte alone.
///
/// A window names its region by key, and each use looks that up. So changing a window frees nothing that
/// another thread could be reading, and a request can do it under its queue pair's lock. Thread-safe.
class WindowTable {
 public:
  enum class Type : std::uint8_t {
    one,  ///< It serves every queue pair of the domain, until it is bound anew.
    two,  ///< It serves the queue pair that has bound it, until that or its peer invalidates it.
  };

  /// The bits of a key that the window's owner chooses.
  static constexpr std::uint32_t tag_mask = 0xff;

  explicit WindowTable(KeyTable& keys) noexcept : keys_(keys) {}

  /// Returns its first key.
  std::uint32_t allocate(Type type);
  /// Once this returns, no link of this process uses the window.
  void deallocate(std::uint32_t key) noexcept;
  [[nodiscard]] bool has_window_on(std::uint32_t region) const noexcept;

  // The rest is called under the lock of the queue pair with that number.

  /// These two return why they cannot, or nothing.
  [[nodiscard]] std::string bind(const WindowBinding& binding, std::uint32_t queue_pair);
  [[nodiscard]] std::string invalidate(std::uint32_t key, std::uint32_t queue_pair);

  /// What `key` opens to the queue pair's peer, until the lock is released.
  [[nodiscard]] std::optional<Registration> open(std::uint32_t key, std::uint32_t queue_pair) const noexcept;
  /// Why open() gives nothing. Empty if `key` is no window's.
  [[nodiscard]] std::string explain_refusal(std::uint32_t key, std::uint32_t queue_pair) const;

 private:
  struct Window {
    Registration slot{};  // Keeps regions from the window's keys, and opens nothing.
    Type type = Type::one;
    std::uint32_t key = 0;
    std::optional<WindowBinding> binding{};
    std::uint32_t queue_pair = 0;  // That has bound it.

    [[nodiscard]] bool serves(std::uint32_t number) const noexcept {
      return binding && (type == Type::one || queue_pair == number);
    }
  };

  static constexpr std::uint32_t index_of(std::uint32_t key) noexcept { return key & ~tag_mask; }
  [[nodiscard]] std::string check_range(const WindowBinding& binding) const;

  KeyTable& keys_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint32_t, Window> windows_;
};

}  // namespace verbena::software
