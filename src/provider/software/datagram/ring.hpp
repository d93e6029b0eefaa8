#pragma once

#include <chrono>
#include <memory>

#include "provider/software/shm/doorbell.hpp"
#include "provider/software/shm/ring.hpp"

// The datagrams of one sender for one receiver go through the maker's request ring of a Segment, one in each
// frame. `key` is the Q_Key. Until the receiver has taken the ring, `address` is the time of sending.
namespace verbena::software {

inline constexpr std::uint32_t largest_datagram = 4096;

/// The system's clock, which is the same in every time namespace.
inline std::uint64_t datagram_time() noexcept {
  return static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
}

/// One end's view of such a ring. `Half` is its producer or its consumer.
template <typename Half>
struct DatagramRing {
  explicit DatagramRing(std::shared_ptr<shm::Line> its_line)
      : line(std::move(its_line)),
        frames(line->segment().requests[0], line->segment().request_bulk[0],
               line->segment().controls[1].request_receipt),
        doorbell(*line, line->segment().controls[index_of(line->role())],
                 line->segment().controls[1 - index_of(line->role())]) {}

  std::shared_ptr<shm::Line> line;
  Half frames;
  shm::Doorbell doorbell;
};

}  // namespace verbena::software
