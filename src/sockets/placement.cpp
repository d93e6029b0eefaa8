// A Connection's direct placement.

#include "sockets/placement.hpp"

#include <algorithm>
#include <bit>

#include "base/copy.hpp"
#include "base/errors.hpp"
#include "sockets/connection.hpp"

namespace verbena::sockets {
namespace {

/// The last word of a write lands last, and here that holds the length. So an entry that has one is whole.
__attribute__((no_sanitize("thread"))) Mapping read_entry(const Mapping& entry) noexcept {
  const auto* words = reinterpret_cast<const std::uint64_t*>(&entry);
  const std::uint64_t last = __atomic_load_n(&words[2], __ATOMIC_ACQUIRE);
  return std::bit_cast<Mapping>(std::array{words[0], words[1], last});
}

Slot place_in_table(const Greeting& peer, std::uint16_t index) noexcept {
  return {.address = peer.table.address + (peer.table.length * sizeof(Slot)) + (index * sizeof(Mapping)),
          .key = peer.table.key,
          .length = sizeof(Mapping)};
}

}  // namespace

std::optional<Slot> Placement::find(std::uint64_t offset) const noexcept {
  for (const Mapping& entry : table) {
    const auto [start, memory] = read_entry(entry);
    if (offset >= start && offset - start < memory.length && !memory.wraps()) {
      const auto skipped = static_cast<std::uint32_t>(offset - start);
      return Slot{.address = memory.address + skipped, .key = memory.key, .length = memory.length - skipped};
    }
  }
  return std::nullopt;
}

std::optional<std::uint16_t> Placement::free_index(std::uint16_t size) const {
  std::vector<bool> is_taken(size);
  for (const Own& mapping : own) {
    if (mapping.index) {
      is_taken[*mapping.index] = true;
    }
  }
  const auto found = std::find(is_taken.begin(), is_taken.end(), false);
  return found != is_taken.end() ? std::optional(static_cast<std::uint16_t>(found - is_taken.begin()))
                                 : std::nullopt;
}

bool Connection::can_write_directly() const noexcept {
  return can_send() && queues_.can_send_data() &&
         (placement_.staged <= send_limit_ / 4 * 3 || queues_.has_completed(placement_.staged_until));
}

/// Returns false if write_directly() must wait.
bool Connection::prepare_direct_write() {
  if (!placement_.staging) {
    placement_.staging = domain_.allocate(send_limit_);
  }
  return can_write_directly();
}

/// Posts as much of `bytes` as fits `target` and the staging memory, and returns how much that is.
std::size_t Connection::write_directly(std::span<const std::byte> bytes, const Slot& target) noexcept {
  bytes = bytes.first(std::min<std::size_t>(bytes.size(), target.length));
  if (queues_.fits_inline(bytes.size())) {
    check(queues_.write_plainly(bytes, 0, target, ring_.sent()));
    return bytes.size();
  }
  const std::uint32_t start = queues_.has_completed(placement_.staged_until) ? 0 : placement_.staged;
  const std::span copy(placement_.staging.data() + start,
                       std::min<std::size_t>(bytes.size(), send_limit_ - start));
  base::copy_bytes(copy.data(), bytes.data(), copy.size());
  check(queues_.write_plainly(copy, placement_.staging.local_key(), target, ring_.sent()));
  placement_.staged = start + static_cast<std::uint32_t>(copy.size());
  placement_.staged_until = queues_.posted();
  return copy.size();
}

bool Connection::map(std::span<std::byte> memory, std::uint64_t offset, bool is_writable) {
  if (!is_writable) {
    placement_.own.push_back({.memory = memory});  // Writes copy their bytes, so it needs no key.
    return true;
  }
  const Greeting& peer = protocol_.peer();
  const std::optional<std::uint16_t> index = placement_.free_index(peer.mappings);
  if (!index) {
    base::fail(Errc::limit_reached, "map memory", "the peer's RDMA_IOMAPSIZE leaves room for {} mappings",
               peer.mappings);
  }
  if (!prepare_direct_write() && !has_stopped_sending()) {
    return false;
  }
  const MemoryRegion region =
      domain_.register_memory(memory, {.access = Access::local_write | Access::remote_write});
  placement_.own.push_back({.memory = memory, .region = region, .index = index});
  if (can_send()) {
    const Slot slot{region.address(), region.remote_key(), static_cast<std::uint32_t>(memory.size())};
    const Mapping entry = Mapping{offset, slot}.in_byte_order(peer.big_endian);
    write_directly(std::as_bytes(std::span(&entry, 1)), place_in_table(peer, *index));
  }
  return true;
}

bool Connection::unmap(std::span<std::byte> memory) {
  const auto found = std::ranges::find_if(placement_.own, [&](const Placement::Own& mapping) {
    return mapping.memory.data() == memory.data() && mapping.memory.size() == memory.size();
  });
  if (found == placement_.own.end()) {
    throw Error(Errc::invalid_argument, "unmap memory", "no mapping has that address and length");
  }
  // Without its length the entry is empty, so that the peer's next write there fails, and not the connection.
  if (found->index && !has_stopped_sending()) {
    if (!prepare_direct_write()) {
      return false;
    }
    constexpr std::array<std::byte, sizeof(std::uint64_t)> zeros{};
    Slot last_word = place_in_table(protocol_.peer(), *found->index);
    last_word.address += sizeof(Mapping) - zeros.size();
    write_directly(zeros, last_word);
  }
  placement_.own.erase(found);
  return true;
}

std::optional<std::size_t> Connection::write_mapped(std::span<const std::byte> bytes, std::uint64_t offset) {
  const std::optional<Slot> target = placement_.find(offset);
  if (!target) {
    return std::nullopt;
  }
  if (!prepare_direct_write()) {
    return 0;
  }
  has_written_ = true;
  return write_directly(bytes, *target);
}

}  // namespace verbena::sockets
