#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "base/management_kind.hpp"
#include "supervision/record.hpp"
#include "verbena/verbs/work_completion.hpp"

// What a process tells `verbena run --capture` and `--trace`. Both ends are of one release and one host, so
// the structures travel as they lie in memory. None has padding.
namespace verbena::supervision {

/// If it is set, the process is recorded. It holds how many bytes of each payload are wanted.
inline constexpr const char* record_variable = "VERBENA_RECORD";

namespace activity {

struct Endpoint {
  std::array<std::uint8_t, 16> host{};  ///< IPv6, or IPv4 in its mapped form.
  std::uint32_t port = 0;
};

enum class Service : std::uint32_t { reliable, unreliable, datagram };

/// The first seven have the values of `ibv_wr_opcode`.
enum class Operation : std::uint16_t {
  write,
  write_with_immediate,
  send,
  send_with_immediate,
  read,
  compare_swap,
  fetch_add,
  send_with_invalidate,
  local,  ///< It changes a window, and nothing leaves.
};

/// A request, as its target sees it.
struct Message {
  std::uint64_t address = 0;  ///< For a datagram, the number of a Path and then that of a queue pair.
  std::uint64_t compare_or_add = 0;
  std::uint64_t swap = 0;
  std::uint32_t key = 0;
  std::uint32_t immediate = 0;  ///< In host order. It may be a key to invalidate.
  std::uint32_t length = 0;
  Operation operation = Operation::send;
  std::uint16_t is_solicited = 0;

  [[nodiscard]] bool is_write() const noexcept { return operation <= Operation::write_with_immediate; }
  [[nodiscard]] bool is_atomic() const noexcept {
    return operation == Operation::compare_swap || operation == Operation::fetch_add;
  }
  [[nodiscard]] bool has_response() const noexcept { return operation == Operation::read || is_atomic(); }
  [[nodiscard]] bool uses_receive() const noexcept {
    return !has_response() && operation != Operation::write && operation != Operation::local;
  }
};

/// A long payload takes several activities. Each stands for a whole number of packets, and its data is the
/// start of their bytes.
struct Piece {
  std::uint32_t offset = 0;
  std::uint32_t size = 0;
};

/// How one direction of a connection cuts and numbers its packets.
struct Sequence {
  std::uint32_t first_psn = 0;
  std::uint32_t mtu = 0;
};

/// The data is the program's name.
struct Opened {};

/// The data is the name of an asynchronous event, or of one of the connection manager.
struct Raised {
  std::int32_t status;
};

/// The data is a fault in the user's words, and after a newline what it has hit.
struct Injected {};

struct Made {
  std::uint64_t object;
  std::uint64_t device;
  std::uint32_t queue_pair;
  Service service;
};

/// It may be of an object that is no queue pair.
struct Unmade {
  std::uint64_t object;
};

struct Connected {
  std::uint32_t queue_pair;
  std::uint32_t peer;  ///< 0 over MPA, which has only the ports.
  Endpoint local;
  Endpoint remote;
};

/// Where some of a device's datagrams go.
struct Path {
  std::uint64_t device;
  std::uint64_t number;
  Endpoint local;
  Endpoint remote;
};

/// The data is the state's name, and after a newline why the queue pair has failed.
struct StateChanged {
  std::uint32_t queue_pair;
};

struct Posted {
  std::uint32_t queue_pair;
  std::uint32_t position;
  std::uint64_t id;
  Message message;
};

/// A request is about to leave.
struct Started {
  std::uint32_t queue_pair;
  std::uint32_t position;
  Message message;
  Sequence sequence;
  Piece piece;
};

/// The data is what a read or an atomic has fetched.
struct Finished {
  std::uint32_t queue_pair;
  std::uint32_t position;
  CompletionStatus status;
  Piece piece;
};

struct ReceivePosted {
  std::uint32_t queue_pair;
};

struct ReceiveMissed {
  std::uint32_t queue_pair;
  std::uint32_t first_psn;
};

/// A receive is over.
struct Received {
  std::uint32_t queue_pair;
  CompletionStatus status;
  std::uint64_t id;
  std::uint32_t length;
  std::uint32_t is_shared;
};

/// A request of the peer's has been carried out. The data is its payload, or that of its response.
struct Arrived {
  std::uint32_t queue_pair;
  std::uint32_t source;  ///< This and the endpoints are of a datagram.
  Endpoint local;
  Endpoint remote;
  Message message;
  Sequence sequence;
  Piece piece;
};

/// A message of the connection manager has been sent or taken. The data is its private data.
struct Managed {
  using Kind = base::ManagementKind;

  std::uint32_t queue_pair;
  std::uint32_t peer;
  Endpoint local;
  Endpoint remote;
  std::uint16_t port_space;  ///< As `rdma_port_space`.
  std::uint16_t reason;
  Kind kind;
  bool is_own;
  bool is_client;
  bool is_over_mpa;
  // The rest is what its sender has proposed.
  Service service;
  std::uint32_t first_psn;
  std::uint32_t datagram_key;
  std::uint16_t mtu;  ///< As `ibv_mtu`, or 0 for any.
  std::uint8_t responder_resources;
  std::uint8_t initiator_depth;
  std::uint8_t retry_count;
  std::uint8_t receiver_not_ready_retries;
  std::uint8_t ack_timeout;
  bool shares_receives;
};

}  // namespace activity

struct Activity {
  using Clock = std::chrono::steady_clock;
  using What =
      std::variant<activity::Opened, activity::Raised, activity::Injected, activity::Made, activity::Unmade,
                   activity::Connected, activity::Path, activity::StateChanged, activity::Posted,
                   activity::Started, activity::Finished, activity::ReceivePosted, activity::ReceiveMissed,
                   activity::Received, activity::Arrived, activity::Managed>;

  Clock::time_point time;
  What what;
  std::string data{};

  [[nodiscard]] Record to_record() &&;
  /// Empty for a record that is no activity.
  static std::optional<Activity> from_record(const Record& record);
};

}  // namespace verbena::supervision
