#pragma once

#include <fmt/format.h>

#include <span>
#include <tuple>
#include <variant>
#include <vector>

#include "base/management_kind.hpp"
#include "provider/software/session/host.hpp"
#include "provider/software/shm/line.hpp"
#include "verbena/cm/connection_options.hpp"

// What two devices say to each other in a Session. Each message is its size in 16 bits, its place in the
// variant below in 8, and its fields in order, big-endian. A change here needs a new shm::layout_version.
namespace verbena::software {

/// What one side says of itself to the connection manager of the other.
struct Proposal {
  ConnectionParameters parameters{};
  std::uint32_t queue_pair = 0;
  std::uint32_t first_psn = 0;  ///< The one that it expects.
  std::uint32_t datagram_key = 0;
  std::uint32_t vendor = 0;  ///< These two are of enhanced connection establishment, and only carried.
  std::uint32_t vendor_options = 0;
  std::uint8_t ack_timeout = 0;
  std::uint8_t path_mtu = 0;  ///< As `ibv_mtu`, or 0 for any.
  bool is_reliable = true;
  bool has_flow_control = true;
  bool shares_receives = false;
};

/// What all the datagrams of one sender on one path have in common.
struct Envelope {
  std::uint32_t destination = 0;
  std::uint32_t source = 0;
  std::uint16_t source_lid = 0;
  std::uint8_t service_level = 0;
  bool is_global = false;    ///< The receiver gets a routing header, which the rest is for.
  bool is_over_udp = false;  ///< As RoCE v2 is.
  std::uint8_t hop_limit = 0;
  std::uint8_t traffic_class = 0;
  std::uint32_t flow_label = 0;
  Gid source_gid{};
  Gid destination_gid{};

  auto operator<=>(const Envelope&) const = default;
};

namespace message {

/// Names a line: twice its segment's slot, plus 1 if the sender made that.
using LineNumber = std::uint32_t;

/// The sender starts nothing new in this session, and the receiver is to close it once it has no use for it.
struct Bye {};

/// Comes with a file that holds the sender's next `count` segments.
struct Chunk {
  std::uint32_t count = 0;
};

/// One end of a line tells the other something. An invitation comes with a file.
struct Note {
  LineNumber line = 0;
  shm::Note note{};
};

/// The sender has let go of its end of a line.
struct Release {
  LineNumber line = 0;
  bool was_mapped = true;
};

/// A line for a link between two queue pairs.
struct LinkOffer {
  LineNumber line = 0;
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
};

/// A line for datagrams, from its maker.
struct RingOffer {
  LineNumber line = 0;
  Envelope envelope{};
};

/// Asks a process to show that it has dealt with all that came before.
struct Ping {
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
};

struct Pong {
  std::uint32_t destination = 0;
  bool has_queue_pair = false;
};

/// Between hosts, where there is no ring.
struct Datagram {
  Envelope envelope{};
  std::uint32_t key = 0;
  std::uint32_t immediate = 0;
  bool has_immediate = false;
  bool is_solicited = false;
  std::vector<std::byte> payload{};
};

/// One of the connection manager's, as in chapter 12 of InfiniBand's specification.
struct Management {
  using Kind = base::ManagementKind;

  Kind kind = Kind::request;
  std::uint32_t connection = 0;  ///< The client's number for it.
  bool is_from_client = false;
  std::uint16_t reason = 0;  ///< Of a reject.
  Proposal proposal{};
  SocketAddress source{};  ///< These two are of a request.
  SocketAddress destination{};
};

/// What an injected fault does to the peer of its queue pair, since no link could make the peer find that
/// out.
struct Mishap {
  enum class Kind : std::uint8_t { cut_off, mended, access_error, invalid_request, operation_error };

  Kind kind = Kind::cut_off;
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
};

}  // namespace message

using Message = std::variant<message::Bye, message::Chunk, message::Note, message::Release,
                             message::LinkOffer, message::RingOffer, message::Ping, message::Pong,
                             message::Datagram, message::Management, message::Mishap>;

inline constexpr std::size_t longest_message = 4096 + 256;

/// All but a datagram fit without an allocation.
using Encoded = fmt::basic_memory_buffer<char, 512>;

void encode(const Message& message, Encoded& bytes);
/// Takes a message off the front of `bytes`, if all of it is there. Throws Errc::protocol_error.
std::optional<Message> decode(std::span<const std::byte>& bytes);

}  // namespace verbena::software
