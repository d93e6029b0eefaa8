#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "provider/software/memory/registration.hpp"
#include "verbena/detail/layout.hpp"
#include "verbena/verbs/memory_options.hpp"

namespace verbena::software {

/// Such as "remote read", for one right.
const char* name_of(Access right) noexcept;

/// The keys of one protection domain. Each is 32 random bits, drawn until it falls on a free slot, so a
/// look-up is one probe; and keys that have different slots still do when the table doubles. The low byte
/// plays no part in that, since the owner of a window chooses it.
///
/// Looking up takes no lock of the table's, but must be done under a queue pair's lock. What it finds, and
/// the memory behind that, is valid only until that lock is released: look again each time.
class KeyTable {
 public:
  static constexpr std::uint32_t max_keys = 1U << 22U;

  KeyTable();

  /// Gives `registration` a key, unless it has one whose slot is free. It must stay in place until it is
  /// removed.
  void add(Registration& registration);
  /// Once this returns, no link uses the registration, in this process or a peer.
  void remove(const Registration& registration) noexcept;

  /// Calls `visit` with each that has memory. It needs no queue pair's lock, and holds every change off.
  template <typename Visit>
  void for_each_region(Visit visit) const {
    const std::scoped_lock lock(changing_);
    for (const auto& entry : generations_.back()->entries) {
      if (const Registration* found = entry.load(std::memory_order_relaxed);
          found != nullptr && found->length != 0) {
        visit(*found);
      }
    }
  }

  /// Whether `key` grants `needed` over that range, and its memory is still there.
  [[nodiscard]] bool is_usable(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                               Access needed) const noexcept;

  /// Why `key` does not grant `needed` over that range, in words.
  [[nodiscard]] std::string explain_refusal(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                                            Access needed) const {
    return explain_refusal(find(key), key, address, length, needed);
  }
  /// The same, of a key that opens `found`, which may be null.
  [[nodiscard]] static std::string explain_refusal(const Registration* found, std::uint32_t key,
                                                   std::uint64_t address, std::uint64_t length,
                                                   Access needed);

  [[nodiscard]] const Registration* find(std::uint32_t key) const noexcept {
    Slots& slots = *current_.load(std::memory_order_acquire);
    const Registration* found = slots.of(key).load(std::memory_order_acquire);
    return found != nullptr && found->key == key ? found : nullptr;
  }

  /// Null unless `key` grants `needed` over the whole range.
  [[nodiscard]] const Registration* find(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                                         Access needed) const noexcept {
    const Registration* found = find(key);
    return found != nullptr && found->grants(needed, address, length) ? found : nullptr;
  }

  /// Calls `visit(bytes, registration)` for each contiguous piece of `length` bytes at `offset` in a list
  /// that is long enough. Returns false if that does, or on reaching an element that its key does not open.
  template <typename Visit>
  bool for_each_piece(std::span<const detail::Sge> elements, std::uint64_t offset, std::uint64_t length,
                      Access needed, Visit&& visit) const {
    for (const detail::Sge& element : elements) {
      if (length == 0) {
        break;
      }
      if (offset >= element.length) {
        offset -= element.length;
        continue;
      }
      const Registration* registration = find(element.key, element.address, element.length, needed);
      if (registration == nullptr) {
        return false;
      }
      const std::uint64_t size = std::min(length, element.length - offset);
      if (!visit(std::span(registration->at(element.address + offset), size), *registration)) {
        return false;
      }
      length -= size;
      offset = 0;
    }
    return true;
  }

  /// For a peer that reads the table through the kernel: one word that says where the slots are, and how
  /// many.
  [[nodiscard]] const std::atomic<std::uint64_t>& directory() const noexcept { return directory_; }
  static constexpr std::uint64_t slot_address(std::uint64_t directory, std::uint32_t key) noexcept {
    const std::uint64_t mask = (std::uint64_t{1} << (directory % 64)) - 1;
    return (directory / 64) + (((key >> 8U) & mask) * sizeof(std::uintptr_t));
  }

 private:
  struct Slots {
    explicit Slots(std::uint32_t count) : mask(count - 1), entries(count) {}

    std::atomic<const Registration*>& of(std::uint32_t key) noexcept { return entries[(key >> 8U) & mask]; }

    std::uint32_t mask;
    std::vector<std::atomic<const Registration*>> entries;
  };

  void grow();
  void publish(Slots& slots) noexcept;

  std::atomic<Slots*> current_;
  std::atomic<std::uint64_t> directory_;
  mutable std::mutex changing_;
  std::vector<std::unique_ptr<Slots>>
      generations_;  // Outgrown ones may still be read; they add up to less than the last.
  std::uint32_t count_ = 0;
};

}  // namespace verbena::software
