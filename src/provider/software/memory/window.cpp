#include "provider/software/memory/window.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/scope_exit.hpp"

namespace verbena::software {

std::uint32_t WindowTable::allocate(Type type) {
  // The key table keeps the address of the slot, so the node is made first, and gets its index later.
  decltype(windows_) nursery{{0, Window{.type = type}}};
  auto node = nursery.extract(0);
  Window& window = node.mapped();
  keys_.add(window.slot);
  base::ScopeExit undo([&] { keys_.remove(window.slot); });
  window.key = window.slot.key;
  node.key() = index_of(window.key);
  const std::scoped_lock lock(mutex_);
  windows_.insert(std::move(node));
  undo.dismiss();
  return window.key;
}

void WindowTable::deallocate(std::uint32_t key) noexcept {
  std::unique_lock lock(mutex_);
  const auto node = windows_.extract(index_of(key));
  lock.unlock();
  keys_.remove(node.mapped().slot);
}

bool WindowTable::has_window_on(std::uint32_t region) const noexcept {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(windows_, [region](const auto& entry) {
    return entry.second.binding && entry.second.binding->region == region;
  });
}

std::string WindowTable::check_range(const WindowBinding& binding) const {
  const Registration* const region = keys_.find(binding.region);
  if (region == nullptr) {
    return "the region is not registered in the queue pair's protection domain";
  }
  if (!binding.region_takes_windows) {
    return "the region lacks IBV_ACCESS_MW_BIND, or is zero-based";
  }
  if (!region->covers(binding.address, binding.length)) {
    return fmt::format("{} bytes at {:#x} lie outside the region, which has {} at {:#x}", binding.length,
                       binding.address, region->length, region->address);
  }
  if (without(binding.access, Access::remote_read) != Access::none &&
      !has(region->access, Access::local_write)) {
    return "remote write and remote atomic access need a region with IBV_ACCESS_LOCAL_WRITE";
  }
  if (binding.is_zero_based && has(binding.access, Access::remote_atomic) &&
      binding.address % sizeof(std::uint64_t) != 0) {
    return "atomics need a zero-based window to start at a multiple of 8";
  }
  return {};
}

std::string WindowTable::bind(const WindowBinding& binding, std::uint32_t queue_pair) {
  const std::scoped_lock lock(mutex_);
  const auto found = windows_.find(index_of(binding.key));
  if (found == windows_.end()) {
    return "the window has been deallocated, or is of another protection domain";
  }
  Window& window = found->second;
  if (window.type == Type::two && window.binding) {
    return "a window of type 2 must be invalidated before it is bound again";
  }
  const bool unbinds = window.type == Type::one && binding.length == 0;
  std::string obstacle = unbinds ? "" : check_range(binding);
  if (obstacle.empty()) {
    window.key = binding.key;
    window.binding = unbinds ? std::nullopt : std::optional(binding);
    window.queue_pair = queue_pair;
  }
  return obstacle;
}

std::string WindowTable::invalidate(std::uint32_t key, std::uint32_t queue_pair) {
  const std::scoped_lock lock(mutex_);
  const auto found = windows_.find(index_of(key));
  if (found == windows_.end() || found->second.type != Type::two || found->second.key != key) {
    return fmt::format("key {:#x} is not that of a window of type 2", key);
  }
  Window& window = found->second;
  if (window.binding && !window.serves(queue_pair)) {
    return fmt::format("key {:#x} is of a window that queue pair {:#x} has bound", key, window.queue_pair);
  }
  window.binding.reset();
  return {};
}

std::optional<Registration> WindowTable::open(std::uint32_t key, std::uint32_t queue_pair) const noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = windows_.find(index_of(key));
  if (found == windows_.end() || found->second.key != key || !found->second.serves(queue_pair)) {
    return std::nullopt;
  }
  const WindowBinding& binding = *found->second.binding;
  const Registration* const region =
      keys_.find(binding.region, binding.address, binding.length, Access::none);
  if (region == nullptr) {
    return std::nullopt;
  }
  return Registration{.key = key,
                      .access = binding.access,
                      .address = binding.is_zero_based ? 0 : binding.address,
                      .length = binding.length,
                      .memory = region->at(binding.address),
                      .region = region,
                      .allows_plain_copies = false};  // That is for its region to say.
}

std::string WindowTable::explain_refusal(std::uint32_t key, std::uint32_t queue_pair) const {
  const std::scoped_lock lock(mutex_);
  const auto found = windows_.find(index_of(key));
  if (found == windows_.end()) {
    return {};
  }
  const Window& window = found->second;
  if (window.key != key) {
    return fmt::format("key {:#x} is of a window whose key is now {:#x}", key, window.key);
  }
  return window.binding && !window.serves(queue_pair)
             ? fmt::format("key {:#x} is of a window that serves only queue pair {:#x}", key,
                           window.queue_pair)
             : fmt::format("key {:#x} is of a window that is not bound", key);
}

}  // namespace verbena::software
