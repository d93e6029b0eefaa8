#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

/// Not API. Work requests in the layout that libibverbs takes, so that a prepared chain goes to an adapter
/// as it is. The hardware provider asserts every offset against the real headers.
namespace verbena::detail {

/// Swaps between host order and network order, in which verbs keep immediate data.
constexpr std::uint32_t swap_immediate(std::uint32_t value) noexcept {
  return std::endian::native == std::endian::big ? value : __builtin_bswap32(value);
}

/// `ibv_sge`.
struct Sge {
  std::uint64_t address;
  std::uint32_t length;
  std::uint32_t key;
};

/// Where a request without elements points, since some drivers look at the first whatever the count. It is
/// never written.
inline constinit Sge no_element{};  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// `ibv_wr_opcode`.
enum class SendOpcode : std::uint32_t {
  write = 0,
  write_with_immediate = 1,
  send = 2,
  send_with_immediate = 3,
  read = 4,
  compare_swap = 5,
  fetch_add = 6,
};

constexpr bool is_atomic(SendOpcode opcode) noexcept { return opcode >= SendOpcode::compare_swap; }

constexpr bool has_immediate(SendOpcode opcode) noexcept {
  return opcode == SendOpcode::send_with_immediate || opcode == SendOpcode::write_with_immediate;
}

/// `ibv_send_wr`.
struct SendWr {
  struct Rdma {
    std::uint32_t key;
  };
  struct Atomic {
    std::uint64_t compare_or_add;
    std::uint64_t swap;
    std::uint32_t key;
  };

  std::uint64_t id;
  SendWr* next;
  Sge* elements;
  std::int32_t element_count;
  SendOpcode opcode;
  std::uint32_t flags;
  std::uint32_t immediate;  // In network order.
  std::uint64_t remote_address;
  union {
    Rdma rdma;
    Atomic atomic;
  };
  std::array<std::uint64_t, 7> unused;  // For queue pair types and operations that verbena does not offer.
};

/// `ibv_recv_wr`.
struct ReceiveWr {
  std::uint64_t id;
  ReceiveWr* next;
  Sge* elements;
  std::int32_t element_count;
};

/// `IBV_WC_WITH_IMM`.
inline constexpr std::uint32_t completion_has_immediate = 2;

/// `ibv_wc`.
struct Wc {
  std::uint64_t id;
  std::uint32_t status;
  std::uint32_t opcode;
  std::uint32_t vendor_error;
  std::uint32_t length;
  std::uint32_t immediate;  // In network order.
  std::uint32_t queue_pair_number;
  std::uint32_t source_queue_pair;
  std::uint32_t flags;
  std::uint64_t unused;  // For datagrams.
};

}  // namespace verbena::detail
