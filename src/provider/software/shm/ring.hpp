#pragma once

#include <algorithm>
#include <span>

#include "base/barriers.hpp"
#include "base/prefetch.hpp"
#include "provider/software/memory/copy.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/sanitizer.hpp"
#include "provider/software/tuning.hpp"

// A single-producer ring of frames, with a ring of bulk bytes beside it. The producer fills a frame and its
// bulk bytes, then stores the mark with release; the consumer loads it with acquire. Space comes back the
// same way, through the receipt, which the producer reads only when its last copy of it shows little room.

namespace verbena::software::shm {

static_assert(Frame::embedded_bytes == largest_small_copy);

/// Reads a field of a shared frame, in such a way that the compiler does not read it again after its check.
template <typename Field>
Field load_once(const Field& field) noexcept {
  return *static_cast<const volatile Field*>(&field);
}

/// Publishes `frame` as the one with this number.
inline void mark_ready(Frame& frame, std::uint32_t number) noexcept {
  before_release(&frame);
  std::atomic_ref(frame.mark).store(ready_mark(number), std::memory_order_release);
}

inline bool is_ready(const Frame& frame, std::uint32_t number) noexcept {
  return __atomic_load_n(&frame.mark, __ATOMIC_ACQUIRE) == ready_mark(number);  // atomic_ref takes no const.
}

/// Null if the piece is out of bounds.
inline const std::byte* find_piece(Frame::Bulk piece, const std::byte* bulk) noexcept {
  const std::uint32_t start = (piece.end - base::round_up(piece.size, base::cache_line)) % bulk_bytes;
  return piece.size <= bulk_bytes - start ? bulk + start : nullptr;
}

/// The bytes of a private copy of an embedded or bulk frame.
inline std::span<const std::byte> bytes_of(const Frame& frame, const std::byte* bulk) {
  if (frame.payload == Payload::embedded && frame.embedded_size <= Frame::embedded_bytes) [[likely]] {
    return {frame.bytes.data(), frame.embedded_size};
  }
  const std::byte* const bytes = frame.payload == Payload::bulk ? find_piece(frame.bulk, bulk) : nullptr;
  if (bytes == nullptr) {
    throw_protocol_error("a frame whose bytes are out of bounds");
  }
  return {bytes, frame.bulk.size};
}

template <std::uint32_t frame_count>
class Producer {
 public:
  Producer(std::array<Frame, frame_count>& frames, std::array<std::byte, bulk_bytes>& bulk,
           const Receipt& receipt) noexcept
      : frames_(frames.data()), bulk_(bulk.data()), receipt_(&receipt) {}

  /// How many frames may be filled, at least.
  std::uint32_t room() noexcept {
    if (produced_ - consumed_ >= frame_count - (frame_count / 8)) [[unlikely]] {
      refresh();
      return frame_count - std::min(produced_ - consumed_, frame_count);
    }
    return frame_count - (produced_ - consumed_);
  }
  /// The next frame to fill, or null if the ring is full.
  Frame* claim() noexcept { return room() != 0 ? &at(produced_) : nullptr; }

  /// Makes `frame` carry up to `size` bytes, and returns where to put them. Empty if there is no room, unless
  /// `size` is 0.
  std::span<std::byte> make_room(Frame& frame, std::uint32_t size) noexcept {
    if (size <= Frame::embedded_bytes) {
      frame.payload = Payload::embedded;
      frame.embedded_size = static_cast<std::uint8_t>(size);
      return {frame.bytes.data(), size};
    }
    return make_bulk_room(frame, next_piece(size, tuning::largest_bulk_piece));
  }

  void publish(Frame& frame) noexcept { mark_ready(frame, produced_++); }

  // For a producer that fills several frames within room(), marks them, and then advances.
  [[nodiscard]] std::uint32_t produced() const noexcept { return produced_; }
  [[nodiscard]] Frame& at(std::uint32_t number) const noexcept { return frames_[number % frame_count]; }
  void advance(std::uint32_t frames) noexcept { produced_ += frames; }
  /// Makes `frame` carry all of `message`, if it can in this way.
  template <Payload payload>
  [[gnu::always_inline]] bool load_whole(Frame& frame, std::span<const std::byte> message) noexcept {
    if constexpr (payload == Payload::embedded) {
      frame.embedded_size = static_cast<std::uint8_t>(message.size());
      return copy_if_small(frame.bytes.data(), message.data(), message.size());
    } else {
      if (message.size() <= Frame::embedded_bytes || message.size() > tuning::largest_bulk_piece) {
        return false;
      }
      const std::span<std::byte> place = make_bulk_room(frame, static_cast<std::uint32_t>(message.size()));
      copy_bytes(place.data(), message.data(), place.size());
      return !place.empty();
    }
  }

  [[nodiscard]] std::span<const std::byte> bytes_of(const Frame& frame) const {
    return shm::bytes_of(frame, bulk_);
  }

  /// Takes the lines of the next message.
  [[gnu::always_inline]] void prefetch_next() const noexcept {
    prefetch_bulk(expected_bulk_, 0);
    base::prefetch_for_writing(&at(produced_));
  }
  /// Takes the bulk lines of a later message of `size` bytes, `ahead` bytes on, if that is a short one.
  [[gnu::always_inline]] void prefetch_bulk(std::uint32_t size, std::uint32_t ahead) const noexcept {
    for (std::uint32_t done = 0; done < std::min(size, tuning::largest_prefetch); done += base::cache_line) {
      base::prefetch_for_writing(bulk_ + ((bulk_produced_ + ahead + done) % bulk_bytes));
    }
  }

  /// Whether the consumer has moved since room was last looked for.
  [[nodiscard]] bool may_have_room() const noexcept {
    return receipt_->frames.load(std::memory_order_acquire) != consumed_;
  }

  [[nodiscard]] bool has_been_read() const noexcept {
    return receipt_->frames.load(std::memory_order_relaxed) != 0;
  }

  /// Gives the pages back, if the consumer has finished with all of them.
  void trim() noexcept {
    if (receipt_->frames.load(std::memory_order_acquire) != produced_) {
      return;
    }
    if (std::exchange(trimmed_frames_, produced_) != produced_) {
      base::advise_pages(frames_, frame_count * sizeof(Frame), MADV_REMOVE);
    }
    if (std::exchange(trimmed_bulk_, bulk_produced_) != bulk_produced_) {
      base::advise_pages(bulk_, bulk_bytes, MADV_REMOVE);
    }
  }

 private:
  std::span<std::byte> make_bulk_room(Frame& frame, std::uint32_t size) noexcept {
    const std::uint32_t padded = base::round_up(size, base::cache_line);
    const std::uint32_t start = bulk_produced_ % bulk_bytes;
    const std::uint32_t next_lap = bulk_produced_ + (bulk_bytes - start);
    // A piece never wraps. A ring that is empty starts the next lap early, as do small pieces, and so few
    // pages are resident.
    const bool wraps =
        start + padded > bulk_bytes ||
        (start >= tuning::short_lap && padded < tuning::smallest_piece_of_long_lap &&
         has_bulk_up_to(next_lap + padded)) ||
        (start >= tuning::shortest_lap && start % tuning::shortest_lap < padded && is_drained());
    const std::uint32_t end = (wraps ? next_lap : bulk_produced_) + padded;
    if (!has_bulk_up_to(end)) {
      return {};
    }
    bulk_produced_ = end;
    expected_bulk_ = std::min(size, tuning::longest_expected);
    frame.payload = Payload::bulk;
    frame.bulk.end = end;
    frame.bulk.size = size;
    return {bulk_ + ((end - padded) % bulk_bytes), size};
  }

  bool is_drained() noexcept {
    refresh();
    return bulk_consumed_ == bulk_produced_;
  }

  bool has_bulk_up_to(std::uint32_t end) noexcept {
    if (end - bulk_consumed_ > bulk_bytes) {
      refresh();
    }
    return end - bulk_consumed_ <= bulk_bytes;
  }

  void refresh() noexcept {
    consumed_ = receipt_->frames.load(std::memory_order_acquire);
    bulk_consumed_ = receipt_->bulk.load(std::memory_order_acquire);
  }

  Frame* frames_;
  std::byte* bulk_;
  const Receipt* receipt_;
  std::uint32_t produced_ = 0;
  std::uint32_t consumed_ = 0;
  std::uint32_t bulk_produced_ = 0;
  std::uint32_t bulk_consumed_ = 0;
  std::uint32_t expected_bulk_ = 0;
  std::uint32_t trimmed_frames_ = 0;
  std::uint32_t trimmed_bulk_ = 0;
};

template <std::uint32_t frame_count>
class Consumer {
 public:
  Consumer(std::array<Frame, frame_count>& frames, std::array<std::byte, bulk_bytes>& bulk,
           Receipt& receipt) noexcept
      : frames_(frames.data()), bulk_(bulk.data()), receipt_(&receipt) {}

  [[nodiscard]] bool has_frame() const noexcept { return is_ready(front(), consumed_); }
  /// A private copy of the frame that has_frame() saw.
  [[nodiscard]] Frame read() const noexcept {
    after_acquire(&front());
    const Frame copy = front();
    base::compiler_fence();  // Or the compiler might read the shared frame again after the copy's check.
    return copy;
  }

  [[nodiscard]] std::span<const std::byte> bytes_of(const Frame& frame) const {
    return shm::bytes_of(frame, bulk_);
  }

  void pop(const Frame& frame) noexcept {
    ++consumed_;
    if (frame.payload == Payload::bulk) {
      bulk_consumed_ = frame.bulk.end;
    }
  }

  // For a consumer that reads several frames in place, with load_once(), and then advances.
  [[nodiscard]] std::uint32_t consumed() const noexcept { return consumed_; }
  [[nodiscard]] const Frame& front() const noexcept { return frames_[consumed_ % frame_count]; }
  [[nodiscard]] bool has_frame_after(std::uint32_t frames) const noexcept {
    return is_ready(frames_[(consumed_ + frames) % frame_count], consumed_ + frames);
  }
  /// How many frames lie side by side, from front() on.
  [[nodiscard]] std::uint32_t frames_in_a_row() const noexcept {
    return frame_count - (consumed_ % frame_count);
  }
  void advance(std::uint32_t frames) noexcept { consumed_ += frames; }
  /// Fills `message` from `frame`, if that carries all of it in this way.
  template <Payload payload, bool is_write>
  [[gnu::always_inline]] bool unload_whole(const Frame& frame, std::span<std::byte> message) noexcept {
    expected_bulk_ = 0;
    if constexpr (payload == Payload::embedded && is_write) {
      const bool fits = message.size() <= Frame::embedded_bytes;
      copy_in_order(message.data(), frame.bytes.data(), fits ? message.size() : 0);
      return fits;
    } else if constexpr (payload == Payload::embedded) {
      return copy_if_small(message.data(), frame.bytes.data(), message.size());
    } else {
      const Frame::Bulk piece{
          .end = load_once(frame.bulk.end), .size = load_once(frame.bulk.size), .offset = 0};
      const std::byte* const bytes = find_piece(piece, bulk_);
      if (bytes == nullptr || piece.size != message.size()) {
        return false;
      }
      is_write ? copy_in_order<Source::ring>(message.data(), bytes, message.size())
               : copy_bytes<Source::ring>(message.data(), bytes, message.size());
      bulk_consumed_ = piece.end;
      expected_bulk_ = piece.size <= tuning::longest_expected ? piece.size : 0;
      return true;
    }
  }

  /// Fetches the bulk lines of the next message while its frame is awaited.
  [[gnu::always_inline]] void expect_bulk() const noexcept {
    for (std::uint32_t done = 0; done < expected_bulk_; done += base::cache_line) {
      __builtin_prefetch(bulk_ + ((bulk_consumed_ + done) % bulk_bytes));
    }
  }

  /// How many frames have been popped since the last receipt.
  [[nodiscard]] std::uint32_t unreceipted() const noexcept { return consumed_ - receipted_; }
  /// Whether the producer may be waiting for the bulk bytes that have been taken since then.
  [[nodiscard]] bool owes_bulk_receipt() const noexcept {
    return bulk_consumed_ - bulk_receipted_ >= tuning::largest_bulk_piece;
  }
  void write_receipt(std::uint32_t requests) noexcept {
    // In locals, since the compiler reads members again after each release.
    Receipt& receipt = *receipt_;
    const std::uint32_t frames = receipted_ = consumed_;
    const std::uint32_t bulk = bulk_receipted_ = bulk_consumed_;
    before_release(&receipt);
    receipt.requests.store(requests, std::memory_order_release);
    receipt.bulk.store(bulk, std::memory_order_release);
    receipt.frames.store(frames, std::memory_order_release);
  }

 private:
  Frame* frames_;
  std::byte* bulk_;
  Receipt* receipt_;
  std::uint32_t consumed_ = 0;
  std::uint32_t receipted_ = 0;
  std::uint32_t bulk_consumed_ = 0;
  std::uint32_t bulk_receipted_ = 0;
  std::uint32_t expected_bulk_ = 0;
};

}  // namespace verbena::software::shm
