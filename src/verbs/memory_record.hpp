#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "provider/memory.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena::detail {

class BufferState;

/// What the slices of a region or buffer point at. Records are reused and never freed, so a slice can always
/// look at its own. It has outlived its memory if their stamps differ.
struct MemoryRecord {
  // The low bits of a stamp. The rest counts the record's uses.
  static constexpr std::uint32_t allocated = 1;  // The bytes are the library's, and go with the registration.
  static constexpr std::uint32_t of_buffer = 2;  // The key depends on the domain.
  static constexpr std::uint32_t one_use = 4;

  /// A buffer's local key in one domain. The buffer's lock guards the writing.
  struct Key {
    std::atomic<std::uint64_t> domain = 0;  // Its serial number.
    std::atomic<std::uint32_t> key = 0;
    std::atomic<Key*> next = nullptr;
  };

  std::atomic<std::uint32_t> stamp = 0;
  // These two describe a slice's memory only if that is not gone after they have been read.
  std::atomic<Access> access = Access::none;
  std::atomic<std::uint64_t> domain = 0;  // A region's, by its serial number.
  Key keys;
  // Guarded by the table's lock.
  std::weak_ptr<BufferState> buffer;
  MemoryRecord* next_unused = nullptr;
};

}  // namespace verbena::detail

namespace verbena::verbs {

inline bool is_gone(detail::MemoryId memory) noexcept {
  return memory.record != nullptr && memory.record->stamp.load(std::memory_order_acquire) != memory.stamp;
}

/// A prepared chain, which holds keys and not slices, and so has to be told when its memory goes.
class MemoryWatcher {
 public:
  /// Called under the table's lock, by whichever thread ends the memory.
  virtual void on_memory_gone() noexcept = 0;

  const void* first_request = nullptr;

 protected:
  ~MemoryWatcher() = default;
};

/// The process's records, and who watches them.
class MemoryTable {
 public:
  static MemoryTable& of_process() { return base::per_process<MemoryTable>(); }

  /// `kind` is the low bits of the stamp. `domain` is 0 for a buffer.
  detail::MemoryId add(std::uint32_t kind, Access access, std::uint64_t domain,
                       std::weak_ptr<detail::BufferState> buffer = {});
  /// From now on is_gone() holds.
  void remove(detail::MemoryId memory) noexcept;
  /// Null if it is gone.
  std::shared_ptr<detail::BufferState> find_buffer(detail::MemoryId memory);

  std::mutex mutex;  // No other lock is taken under it.
  std::set<std::pair<const detail::MemoryRecord*, MemoryWatcher*>> watches;
  std::map<const void*, MemoryWatcher*> watchers_by_last_request;

 private:
  std::deque<detail::MemoryRecord> records_;
  detail::MemoryRecord* unused_ = nullptr;
};

/// Gives a new region a record, until it is deregistered. `on_deregister` runs then too, before the memory
/// goes.
void add_record(provider::MemoryRegion& region, bool allocated, std::function<void()> on_deregister = {});

}  // namespace verbena::verbs
