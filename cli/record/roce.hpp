#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "supervision/activity.hpp"

// RoCE v2 on the wire: chapter 9 and annex 17 of InfiniBand's specification.
namespace verbena::cli::roce {

using supervision::activity::Endpoint;
using supervision::activity::Message;
using supervision::activity::Service;

/// One direction between two queue pairs.
struct Flow {
  Service service = Service::reliable;
  Endpoint source{};
  Endpoint destination{};
  std::uint32_t source_queue_pair = 0;
  std::uint32_t destination_queue_pair = 0;

  [[nodiscard]] Flow reversed() const noexcept {
    return {service, destination, source, destination_queue_pair, source_queue_pair};
  }
};

/// One packet's share of a payload.
struct Segment {
  std::uint32_t psn = 0;
  bool is_first = true;
  bool is_last = true;
  std::uint32_t size = 0;
  std::string_view kept{};  ///< The start of its bytes, or all of them.
};

struct Frame {
  std::string kept;
  std::size_t size;
};

/// What an acknowledgement says. Credits are not counted, and the pause after a miss is 20 ms.
enum class Syndrome : std::uint8_t {
  ack = 0x1f,
  receiver_not_ready = 0x36,
  invalid_request = 0x61,
  remote_access_error = 0x62,
  remote_operation_error = 0x63,
};

bool is_ipv4(const Endpoint& endpoint) noexcept;

Frame request(const Flow& flow, const Message& message, const Segment& segment);

// `msn` is the responder's count of messages.
Frame acknowledgement(const Flow& flow, std::uint32_t psn, Syndrome syndrome, std::uint32_t msn);
Frame read_response(const Flow& flow, const Segment& segment, std::uint32_t msn);
Frame atomic_response(const Flow& flow, std::uint32_t psn, std::uint64_t original, std::uint32_t msn);

}  // namespace verbena::cli::roce
