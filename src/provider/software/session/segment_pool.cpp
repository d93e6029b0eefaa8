#include "provider/software/session/segment_pool.hpp"

#include <algorithm>
#include <cstring>
#include <span>

#include "provider/software/tuning.hpp"

namespace verbena::software {
namespace {

std::size_t segment_stride() noexcept { return base::round_up(sizeof(shm::Segment), base::page_size()); }

base::Mapping map_segments(const base::Descriptor& file, std::uint32_t count) {
  base::Mapping memory = base::Mapping::of_file(file, count * segment_stride(), true);
  memory.hide_from_children();
  return memory;
}

/// The frames on the first page of a ring.
std::span<shm::Frame> first_frames(shm::Segment& segment, std::size_t end) noexcept {
  return std::span(segment.requests[end]).first(offsetof(shm::Segment, requests) / sizeof(shm::Frame));
}

/// Whether one end has sent so little that it has used no other frames than those, and few bulk bytes. A
/// frame keeps its mark unless its ring was trimmed, and then the receipt covers it.
bool has_said_little(shm::Segment& segment, std::size_t end) noexcept {
  const std::span<shm::Frame> frames = first_frames(segment, end);
  const shm::EndControl& consumer = segment.controls[1 - end];
  const auto is_near_start = [](const shm::Frame& frame) {
    return frame.payload != shm::Payload::bulk || frame.bulk.end <= tuning::most_bulk_bytes_kept;
  };
  return consumer.request_receipt.frames.load() < frames.size() && segment.responses[end][0].mark == 0 &&
         frames.back().mark == 0 && std::ranges::all_of(frames, is_near_start);
}

/// Running out of something is no verdict on the transport, so that is left to each connection to report.
struct ShmProbe {
  ShmProbe() {
    try {
      base::create_shared_file("verbena-probe", 0);
    } catch (const Error& error) {
      if (error.code() != Errc::limit_reached) {
        failure = Error(Errc::unsupported, "use the shm transport",
                        "memfd_create is refused: " + error.cause(), "allow that system call, or use tcp");
      }
    }
  }

  std::optional<Error> failure;
};

}  // namespace

std::optional<Error> SegmentPool::why_unavailable() { return base::per_process<ShmProbe>().failure; }

shm::Segment* SegmentPool::find(std::uint32_t slot) const noexcept {
  std::byte* const first = slot < slots_.size() ? files_[slots_[slot].file].bytes().data() : nullptr;
  return first != nullptr ? reinterpret_cast<shm::Segment*>(first + (slots_[slot].index * segment_stride()))
                          : nullptr;
}

void SegmentPool::add_slots(std::uint32_t count) {
  files_.emplace_back();
  const std::size_t first = slots_.size();
  slots_.resize(first + count, {.file = static_cast<std::uint32_t>(files_.size() - 1)});
  for (std::uint32_t index = 0; index < count; ++index) {
    slots_[first + index].index = static_cast<std::uint8_t>(index);
  }
}

std::pair<base::Descriptor, std::uint32_t> SegmentPool::grow() {
  const auto first = static_cast<std::uint32_t>(slots_.size());
  const auto usable = static_cast<std::uint32_t>(std::ranges::count(slots_, false, &Slot::is_abandoned));
  const std::uint32_t count = std::min(usable + 1, most_in_a_file);
  base::Descriptor file = base::create_shared_file("verbena-link", count * segment_stride());
  base::Mapping memory = map_segments(file, count);
  free_.reserve(first + count);
  add_slots(count);
  files_.back() = std::move(memory);
  for (std::uint32_t slot = first + count; slot != first; --slot) {
    free_.push_back(slot - 1);
  }
  return {std::move(file), count};
}

std::uint32_t SegmentPool::take() noexcept {
  const std::uint32_t slot = free_.back();
  free_.pop_back();
  free_with_pages_ -= std::exchange(slots_[slot].has_pages, false) ? 1U : 0U;
  slots_[slot].is_held = slots_[slot].is_held_by_peer = true;
  return slot;
}

// Bulk bytes mean nothing without a frame, so they may stay as they are.
void SegmentPool::clear(std::uint32_t slot) noexcept {
  Slot& state = slots_[slot];
  shm::Segment& segment = *find(slot);
  state.has_pages = !state.is_abandoned && free_with_pages_ < tuning::segments_kept_with_pages &&
                    has_said_little(segment, 0) && has_said_little(segment, 1);
  if (!state.has_pages) {
    return files_[state.file].release_pages(state.index * segment_stride(), segment_stride());
  }
  ++free_with_pages_;
  std::memset(static_cast<void*>(&segment), 0, offsetof(shm::Segment, requests));
  for (const std::size_t end : {0U, 1U}) {
    std::ranges::fill(std::as_writable_bytes(first_frames(segment, end)), std::byte{0});
  }
}

void SegmentPool::release(std::uint32_t slot, bool is_by_peer) noexcept {
  if (slot >= slots_.size()) {
    return;
  }
  Slot& state = slots_[slot];
  if (std::exchange(is_by_peer ? state.is_held_by_peer : state.is_held, false) && !state.is_held &&
      !state.is_held_by_peer) {
    clear(slot);
    const auto is_in_use = [&](const Slot& other) {
      return other.file == state.file && (other.is_held || other.is_held_by_peer);
    };
    if (!state.is_abandoned) {
      free_.push_back(slot);
    } else if (std::ranges::none_of(slots_, is_in_use)) {
      files_[state.file] = {};
    }
  }
}

void SegmentPool::abandon_file_of(std::uint32_t slot) noexcept {
  if (slot < slots_.size()) {
    for (Slot& state : slots_) {
      state.is_abandoned |= state.file == slots_[slot].file;
    }
    std::erase_if(free_, [this](std::uint32_t other) { return slots_[other].is_abandoned; });
  }
}

void SegmentPool::map(const base::Descriptor& file, std::uint32_t count) {
  add_slots(count);
  try {
    if (!file) {
      throw base::errno_error(EMFILE, "receive the peer's shared memory");
    }
    files_.back() = map_segments(file, count);
  } catch (const std::bad_alloc&) {
    throw Error(base::out_of_memory_error());
  }
}

}  // namespace verbena::software
