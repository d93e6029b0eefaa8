#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "verbs/memory_record.hpp"

namespace verbena::detail {

/// A Buffer's memory and its registrations. It keeps no domain alive but the one that it was allocated in.
class BufferState final : public provider::Object {
 public:
  /// `home` owns the bytes, and is null if the caller does. The last copy of the result deregisters.
  static std::shared_ptr<BufferState> create(std::span<std::byte> bytes, Access access,
                                             const std::shared_ptr<provider::MemoryRegion>& home);
  BufferState(std::span<std::byte> bytes, Access access) noexcept : bytes_(bytes), access_(access) {}

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] Access access() const noexcept { return access_; }
  [[nodiscard]] MemoryId id() const noexcept { return id_; }
  [[nodiscard]] bool is_registered() const noexcept { return !verbs::is_gone(id_); }

  /// Registers the memory in `domain` if that has not been done. Null once deregistered. The region does not
  /// keep `domain` alive.
  std::shared_ptr<provider::MemoryRegion> region_in(provider::ProtectionDomain& domain);
  void deregister() noexcept;

  /// The local key in `domain`. It means nothing if the buffer is gone when this returns. Only the first call
  /// for a domain takes a lock.
  static std::uint32_t local_key(MemoryId buffer, provider::ProtectionDomain& domain) {
    const MemoryRecord::Key* entry = &buffer.record->keys;
    do {
      if (entry->domain.load(std::memory_order_acquire) == domain.serial_number()) [[likely]] {
        return entry->key.load(std::memory_order_acquire);
      }
    } while ((entry = entry->next.load(std::memory_order_acquire)) != nullptr);
    return register_for_key(buffer, domain);
  }

 private:
  struct Registration {
    std::weak_ptr<provider::ProtectionDomain> domain;
    std::shared_ptr<provider::MemoryRegion> region;
  };

  static std::uint32_t register_for_key(MemoryId buffer, provider::ProtectionDomain& domain);
  void end_registrations() noexcept;

  std::span<std::byte> bytes_;
  Access access_;
  MemoryId id_;
  std::shared_ptr<provider::MemoryRegion> home_;
  std::mutex changing_;
  std::vector<Registration> registrations_;  // In step with the record's keys.
};

}  // namespace verbena::detail
