#pragma once

#include <cstddef>
#include <mutex>
#include <span>

#include "base/address_space.hpp"

// What the device tells the AddressSanitizer of a program that was built with it, when the library was not,
// and valgrind's memcheck. Each keeps a *shadow* of the program's memory, which says what may be touched.
namespace verbena::software::shadow {

/// Whether each access to a region must be within a DeviceAccess. The program cannot free one that
/// `is_allocated` behind the device's back.
bool follows_accesses(bool is_allocated) noexcept;

/// Lets hide() take effect, for regions that are registered from now on. Returns whether there is a tool.
bool start_hiding() noexcept;
/// Has the tool report the program's own accesses to `range`, which the device is to fill. It does nothing if
/// a part of that is out of bounds or hidden already.
void hide(base::AddressRange range);
/// Ends the hiding of all that overlaps `range`. What the program has freed meanwhile stays out of bounds,
/// and the rest counts as initialised.
void reveal(base::AddressRange range) noexcept;

/// Has these bytes of the library's own count as initialised.
void define(std::span<const std::byte> bytes) noexcept;

/// For as long as it lasts, the device may touch `bytes` though they are hidden. If they are out of bounds
/// for another reason, the tool reports that.
class DeviceAccess {
 public:
  DeviceAccess(std::span<const std::byte> bytes, bool writes) noexcept;
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();

 private:
  base::AddressRange range_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace verbena::software::shadow
