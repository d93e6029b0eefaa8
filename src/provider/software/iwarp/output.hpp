#pragma once

#include <array>
#include <cstddef>

#include "provider/software/iwarp/segment.hpp"
#include "provider/software/iwarp/staging.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena::software::iwarp {

/// The bytes on their way to a socket, gathered into batches of one system call each.
///
/// A long payload is not copied: it leaves a hole, and goes to the socket from where it lies. Only if the
/// socket takes less than the batch are the remaining holes filled. So after flush() nothing here refers to
/// the application's memory, and the stream can always be finished at the end of an FPDU.
class Output {
 public:
  enum class Push : std::uint8_t { now, later };

  explicit Output(int socket)
      : socket_(socket),
        bytes_(Staging::Direction::output, largest_batch + max_received_fpdu_size + reserve) {}

  [[nodiscard]] bool is_empty() const noexcept { return end_ == 0; }
  /// Whether the socket has refused some of the batch.
  [[nodiscard]] bool is_blocked() const noexcept { return blocked_; }
  /// The `errno` with which the socket failed, or 0. From then on everything is dropped.
  [[nodiscard]] int error() const noexcept { return error_; }
  /// Whether the batch takes another FPDU of any size. A few short ones fit even if it does not.
  [[nodiscard]] bool has_room() const noexcept {
    return end_ < batch_size_ && hole_count_ + max_elements <= max_holes && !blocked_ && error_ == 0;
  }
  /// Whether it takes all the FPDUs of a message of this size.
  [[nodiscard]] bool has_room_for(std::size_t size) const noexcept {
    return has_room() && size <= batch_size_ - end_;
  }

  /// Where the next bytes go. Write them there, and then commit() them.
  [[nodiscard]] std::byte* end() noexcept { return bytes_.hold() + end_; }
  void leave_hole(std::byte* at, Bytes source) noexcept { holes_[hole_count_++] = {at, source}; }
  void commit(const std::byte* new_end) noexcept { end_ = static_cast<std::size_t>(new_end - bytes_.hold()); }
  /// Forgets the holes that were not committed.
  void roll_back() noexcept;

  void append(Bytes bytes) noexcept;
  void append_fpdu(const Segment& segment, Bytes payload, bool with_crc) noexcept {
    commit(encode_fpdu(segment, payload, with_crc, end()));
  }

  /// Hands the socket what it takes, and returns whether that was all.
  bool flush(Push push = Push::now) noexcept;
  /// From now on each batch begins a TCP segment.
  void keep_batches_apart() noexcept;
  void trim() noexcept;

 private:
  // Large batches cost the kernel less for each byte, but what a socket refuses of one must be copied. So
  // they grow only while the socket takes them whole, and no further than stays in a core's cache.
  static constexpr std::size_t smallest_batch = std::size_t{256} << 10U;
  static constexpr std::size_t largest_batch = std::size_t{512} << 10U;
  static constexpr std::size_t max_holes = 96;
  static constexpr std::size_t reserve = 1024;

  struct Hole {
    std::byte* at;
    Bytes source;
  };

  [[nodiscard]] bool is_writable() const noexcept;
  [[nodiscard]] std::ptrdiff_t send_batch(Push push) noexcept;
  void fill_holes() noexcept;

  int socket_;
  int extra_flags_ = 0;
  int error_ = 0;
  bool blocked_ = false;
  Staging bytes_;
  std::size_t batch_size_ = smallest_batch;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t hole_count_ = 0;
  std::array<Hole, max_holes> holes_{};
};

}  // namespace verbena::software::iwarp
