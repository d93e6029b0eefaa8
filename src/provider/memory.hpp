#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "base/fork.hpp"
#include "verbena/detail/handle.hpp"
#include "verbena/verbs/memory_options.hpp"
#include "verbena/verbs/slice.hpp"

struct ibv_pd;

namespace verbena::provider {

/// What every provider object is: not copyable, and aware of fork. Make them with base::make_owned().
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// True in a forked child, where the layers above call nothing else on the object but its post entries.
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }

 private:
  base::ProcessStamp stamp_;
};

/// One registration. The destructor of a subclass calls deregister().
class MemoryRegion : public Object {
 public:
  struct Keys {
    std::uint32_t local = 0;
    std::uint32_t remote = 0;
  };

  MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> bytes, Access access, Keys keys)
      : domain_(std::move(domain)), bytes_(bytes), access_(access), keys_(keys) {}

  [[nodiscard]] const std::shared_ptr<ProtectionDomain>& domain() const noexcept { return domain_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] Access access() const noexcept { return access_; }
  [[nodiscard]] Keys keys() const noexcept { return keys_; }
  [[nodiscard]] bool is_registered() const noexcept { return registered_.load(std::memory_order_acquire); }

  /// Returns false if it had been done. A second caller waits until the first has finished.
  bool deregister() noexcept;

  // The verbs layer sets these before it shares the region.
  detail::MemoryId id;
  std::function<void()> on_deregister;  // Runs before the memory goes.

 protected:
  /// Ends the registration and frees allocated memory. Called once.
  virtual void release() noexcept = 0;

 private:
  friend class ProtectionDomain;

  std::shared_ptr<ProtectionDomain> domain_;  // Owns nothing once the domain has adopted the region.
  std::span<std::byte> bytes_;
  Access access_;
  Keys keys_;
  std::atomic<bool> registered_ = true;
  std::mutex deregistering_;
};

/// The caller has checked rights, alignment and sizes against the device's limits. A size may be zero.
/// The destructor of a subclass calls deregister_adopted().
class ProtectionDomain : public Object, public std::enable_shared_from_this<ProtectionDomain> {
 public:
  explicit ProtectionDomain(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }
  /// Unlike its address, this is never another domain's. It is not zero.
  [[nodiscard]] std::uint64_t serial_number() const noexcept { return serial_number_; }

  /// Has a new region of this domain end with it, and not keep it alive.
  void adopt(const std::shared_ptr<MemoryRegion>& region) {
    const std::scoped_lock lock(adopting_);
    adopted_.emplace(region.get(), region);
    region->domain_ = {std::shared_ptr<void>(), this};
  }

  virtual std::shared_ptr<MemoryRegion> register_memory(std::span<std::byte> memory, Access access) = 0;
  virtual std::shared_ptr<MemoryRegion> allocate(std::size_t size, const AllocateOptions& options) = 0;
  [[nodiscard]] virtual ibv_pd* native_handle() const noexcept { return nullptr; }

 protected:
  void deregister_adopted() noexcept {
    std::unique_lock lock(adopting_);
    const auto regions = std::exchange(adopted_, {});
    lock.unlock();
    for (const auto& entry : regions) {
      entry.second->deregister();
    }
  }

 private:
  friend class MemoryRegion;

  static inline std::atomic<std::uint64_t> domains_made = 0;

  std::shared_ptr<Device> device_;
  std::uint64_t serial_number_ = ++domains_made;
  std::mutex adopting_;
  std::map<const MemoryRegion*, std::shared_ptr<MemoryRegion>> adopted_;
};

inline bool MemoryRegion::deregister() noexcept {
  const std::scoped_lock lock(deregistering_);
  if (!registered_.exchange(false, std::memory_order_acq_rel)) {
    return false;
  }
  if (on_deregister) {
    on_deregister();
  }
  release();
  // Last, since a domain that is being destroyed waits only for the regions that it finds here.
  if (domain_.use_count() == 0) {
    const std::scoped_lock adopting(domain_->adopting_);
    domain_->adopted_.erase(this);
  }
  return true;
}

}  // namespace verbena::provider
