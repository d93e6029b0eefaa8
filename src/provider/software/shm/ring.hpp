#pragma once

#include <algorithm>
#include <span>

#include "provider/software/barriers.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/sanitizer.hpp"

// A single-producer ring of frames, with a ring of bulk bytes beside it. The producer fills a frame and its
// bulk bytes, then stores the mark with release; the consumer loads it with acquire. Space comes back the
// same way, through the receipt, which the producer reads only when its last copy of it leaves no room.

namespace verbena::software::shm {

/// Small enough that the consumer copies one piece while the producer copies the next.
inline constexpr std::uint32_t largest_bulk_piece = 32 * 1024;

template <std::uint32_t frame_count>
class Producer {
 public:
  Producer(std::array<Frame, frame_count>& frames, std::array<std::byte, bulk_bytes>& bulk,
           const Receipt& receipt) noexcept
      : frames_(frames.data()), bulk_(bulk.data()), receipt_(&receipt) {}

  /// The next frame to fill, or null if the ring is full.
  Frame* claim() noexcept {
    if (produced_ - consumed_ >= frame_count) [[unlikely]] {
      refresh();
      if (produced_ - consumed_ >= frame_count) {
        return nullptr;
      }
    }
    return &frames_[produced_ % frame_count];
  }

  /// Makes `frame` carry up to `size` bytes, and returns where to put them. Empty if there is no room, unless
  /// `size` is 0.
  std::span<std::byte> make_room(Frame& frame, std::uint32_t size) noexcept {
    if (size <= Frame::embedded_bytes) {
      frame.carriage = Carriage::embedded;
      frame.embedded_size = static_cast<std::uint8_t>(size);
      return {frame.bytes.data(), size};
    }
    size = std::min(size, largest_bulk_piece);
    const std::uint32_t padded = round_up(size, cache_line);
    const std::uint32_t to_edge = bulk_bytes - (bulk_produced_ % bulk_bytes);
    const std::uint32_t end =
        bulk_produced_ + (padded > to_edge ? to_edge : 0) + padded;  // A piece never wraps.
    if (end - bulk_consumed_ > bulk_bytes) {
      refresh();
      if (end - bulk_consumed_ > bulk_bytes) {
        return {};
      }
    }
    bulk_produced_ = end;
    frame.carriage = Carriage::bulk;
    frame.bulk = {.end = end, .size = size};
    return {bulk_ + ((end - padded) % bulk_bytes), size};
  }

  void publish(Frame& frame) noexcept {
    before_release(&frame);
    std::atomic_ref(frame.mark).store(ready_mark(produced_++), std::memory_order_release);
  }

  /// Whether the consumer has moved since room was last looked for.
  [[nodiscard]] bool may_have_room() const noexcept {
    return receipt_->frames.load(std::memory_order_acquire) != consumed_;
  }

  /// Gives the pages back, if the consumer has finished with all of them.
  void trim() noexcept {
    if (receipt_->frames.load(std::memory_order_acquire) != produced_) {
      return;
    }
    if (std::exchange(trimmed_frames_, produced_) != produced_) {
      advise_pages(frames_, frame_count * sizeof(Frame), MADV_REMOVE);
    }
    if (std::exchange(trimmed_bulk_, bulk_produced_) != bulk_produced_) {
      advise_pages(bulk_, bulk_bytes, MADV_REMOVE);
    }
  }

 private:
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
  std::uint32_t trimmed_frames_ = 0;
  std::uint32_t trimmed_bulk_ = 0;
};

template <std::uint32_t frame_count>
class Consumer {
 public:
  Consumer(std::array<Frame, frame_count>& frames, const std::array<std::byte, bulk_bytes>& bulk,
           Receipt& receipt) noexcept
      : frames_(frames.data()), bulk_(bulk.data()), receipt_(&receipt) {}

  [[nodiscard]] bool has_frame() const noexcept {
    return std::atomic_ref(front().mark).load(std::memory_order_acquire) == ready_mark(consumed_);
  }
  /// A private copy of the frame that has_frame() saw.
  [[nodiscard]] Frame read() const noexcept {
    after_acquire(&front());
    const Frame copy = front();
    compiler_fence();  // Keeps the compiler from reading the shared frame again after the copy has been
                       // checked.
    return copy;
  }

  /// The bytes of an embedded or bulk frame.
  [[nodiscard]] std::span<const std::byte> bytes_of(const Frame& frame) const {
    if (frame.carriage == Carriage::embedded && frame.embedded_size <= Frame::embedded_bytes) [[likely]] {
      return {frame.bytes.data(), frame.embedded_size};
    }
    const std::uint32_t start = (frame.bulk.end - round_up(frame.bulk.size, cache_line)) % bulk_bytes;
    if (frame.carriage != Carriage::bulk || frame.bulk.size > bulk_bytes - start) {
      throw_nonsense("a frame whose bytes are out of bounds");
    }
    return {bulk_ + start, frame.bulk.size};
  }

  void pop(const Frame& frame) noexcept {
    ++consumed_;
    if (frame.carriage == Carriage::bulk) {
      bulk_consumed_ = frame.bulk.end;
    }
  }

  /// How many frames have been popped since the last receipt.
  [[nodiscard]] std::uint32_t unreceipted() const noexcept { return consumed_ - receipted_; }
  void write_receipt(std::uint32_t requests) noexcept {
    receipted_ = consumed_;
    before_release(receipt_);
    receipt_->requests.store(requests, std::memory_order_release);
    receipt_->bulk.store(bulk_consumed_, std::memory_order_release);
    receipt_->frames.store(consumed_, std::memory_order_release);
  }

 private:
  [[nodiscard]] Frame& front() const noexcept { return frames_[consumed_ % frame_count]; }

  Frame* frames_;
  const std::byte* bulk_;
  Receipt* receipt_;
  std::uint32_t consumed_ = 0;
  std::uint32_t receipted_ = 0;
  std::uint32_t bulk_consumed_ = 0;
};

}  // namespace verbena::software::shm
