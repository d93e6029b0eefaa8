#pragma once

#include <bit>
#include <cstdint>

namespace verbena::software {

/// The packets that an adapter would have sent and received since its queue pair's latest reset. No link has
/// packets, but PSNs move on by these counts. They wrap.
///
/// The engine counts posts anyway. So only the difference from that count is kept for what is sent, and a
/// short request that leaves as it is posted costs nothing here.
class PacketCounts {
 public:
  void set_mtu(std::uint32_t mtu) noexcept { mtu_bits_ = static_cast<std::uint8_t>(std::countr_zero(mtu)); }
  /// For a request of that length. A read counts those of its response.
  [[nodiscard]] std::uint32_t in(std::uint32_t length) const noexcept {
    return length <= smallest_mtu ? 1 : ((length - 1) >> mtu_bits_) + 1;
  }

  [[nodiscard]] std::uint32_t sent(std::uint64_t posts) const noexcept {
    return static_cast<std::uint32_t>(posts) + beyond_posts_;
  }
  /// A request has been posted, and waits for note_started().
  void note_queued() noexcept { --beyond_posts_; }
  void note_started(std::uint32_t length) noexcept { beyond_posts_ += in(length); }
  [[gnu::always_inline]] void note_sent_at_once(std::uint32_t length) noexcept {
    add_later_ones(beyond_posts_, length);
  }

  [[nodiscard]] std::uint32_t received() const noexcept { return received_; }
  void add_received(std::uint32_t packets) noexcept { received_ += packets; }
  /// For a run of messages, which adds their first packets at its end.
  [[gnu::always_inline]] void add_later_received(std::uint32_t length) noexcept {
    add_later_ones(received_, length);
  }

  void reset(std::uint64_t posts) noexcept {
    beyond_posts_ -= sent(posts);
    received_ = 0;
  }

 private:
  static constexpr std::uint32_t smallest_mtu = 256;

  [[gnu::always_inline]] void add_later_ones(std::uint32_t& count, std::uint32_t length) const noexcept {
    if (length > smallest_mtu) {
      count += in(length)-1;
    }
  }

  std::uint32_t received_ = 0;
  std::uint32_t beyond_posts_ = 0;
  std::uint8_t mtu_bits_ = 31;  // With no MTU, every request is one packet.
};

}  // namespace verbena::software
