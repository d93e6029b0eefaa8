#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

namespace verbena::software {

class Driver;

/// Queue pairs that are to be visited. Each joins and leaves under its own lock. Thread-safe.
class DriverSet {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(std::memory_order_acquire); }

  /// Returns false if memory has run out.
  bool add(const Driver& driver, std::weak_ptr<Driver> reference) noexcept try {
    const std::scoped_lock lock(mutex_);
    members_.emplace(&driver, std::move(reference));
    size_.store(members_.size(), std::memory_order_release);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
  void remove(const Driver& driver) noexcept {
    const std::scoped_lock lock(mutex_);
    members_.erase(&driver);
    size_.store(members_.size(), std::memory_order_release);
  }

  /// Calls `visit(driver)` for each, with no lock held, or for none if memory has run out. The caller has
  /// none of the device's locks, since a queue pair may end here.
  template <typename Visit>
  void for_each(Visit visit) noexcept {
    std::vector<std::weak_ptr<Driver>> members;
    try {
      const std::scoped_lock lock(mutex_);
      members.reserve(members_.size());
      for (const auto& [address, reference] : members_) {
        members.push_back(reference);
      }
    } catch (const std::bad_alloc&) {
      return;
    }
    for (const std::weak_ptr<Driver>& reference : members) {
      if (const std::shared_ptr<Driver> driver = reference.lock()) {
        visit(*driver);
      }
    }
  }

 private:
  std::mutex mutex_;
  std::map<const Driver*, std::weak_ptr<Driver>> members_;
  std::atomic<std::size_t> size_ = 0;
};

}  // namespace verbena::software
