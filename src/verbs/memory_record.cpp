#include "verbs/memory_record.hpp"

namespace verbena::verbs {

using detail::MemoryId;
using detail::MemoryRecord;

MemoryId MemoryTable::add(std::uint32_t kind, Access access, std::uint64_t domain,
                          std::weak_ptr<detail::BufferState> buffer) {
  const std::scoped_lock lock(mutex);
  MemoryRecord& record =
      unused_ != nullptr ? *std::exchange(unused_, unused_->next_unused) : records_.emplace_back();
  record.access = access;
  record.domain = domain;
  record.buffer = std::move(buffer);
  return {.record = &record, .stamp = record.stamp |= kind};
}

void MemoryTable::remove(MemoryId memory) noexcept {
  MemoryRecord& record = *memory.record;
  const std::scoped_lock lock(mutex);
  const std::uint32_t next = (memory.stamp | (MemoryRecord::one_use - 1)) + 1;
  record.stamp.store(next, std::memory_order_release);
  record.buffer.reset();
  for (MemoryRecord::Key* entry = &record.keys; entry != nullptr; entry = entry->next) {
    entry->domain.store(0, std::memory_order_release);
  }
  for (auto watch = watches.lower_bound({&record, nullptr});
       watch != watches.end() && watch->first == &record; watch = watches.erase(watch)) {
    watch->second->on_memory_gone();
  }
  // One whose stamp would wrap is not used again.
  if (next + MemoryRecord::one_use != 0) {
    record.next_unused = std::exchange(unused_, &record);
  }
}

std::shared_ptr<detail::BufferState> MemoryTable::find_buffer(MemoryId memory) {
  const std::scoped_lock lock(mutex);
  return is_gone(memory) ? nullptr : memory.record->buffer.lock();
}

void add_record(provider::MemoryRegion& region, bool allocated, std::function<void()> on_deregister) {
  region.on_deregister = [&region, also = std::move(on_deregister)] {
    if (region.id.record != nullptr) {
      MemoryTable::of_process().remove(region.id);
    }
    if (also) {
      also();
    }
  };
  region.id = MemoryTable::of_process().add(allocated ? MemoryRecord::allocated : 0, region.access(),
                                            region.domain()->serial_number());
}

}  // namespace verbena::verbs
