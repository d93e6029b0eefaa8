#pragma once

#include <cstdint>

struct ibv_qp;

// A test double for adapters. It sits between verbena and rdma-core, and gives the device beneath the habits
// that real drivers have. Link it or preload it, and name habits or drivers in VERBENA_TEST_HABITS, with
// commas between. It shows that verbena copes with a habit as it is written here, and no more.

namespace verbena::test::adapter {

enum class Habit : std::uint8_t {
  scatter_to_completion,  ///< A poll writes a short message to its buffer, and checks no key.
  huge_empty_element,     ///< An empty element of a shared receive is not skipped.
  late_last_wqe,          ///< A failed queue pair holds a shared receive until its last-WQE event.
  message_limit,          ///< The port takes no more than 1 GiB.
  send_queue_blocks,      ///< The limit of a send queue counts blocks of 64 bytes.
  sender_immediate,       ///< The sender's completion has the flag for immediate data.
  first_element,          ///< The first element is used though the count is 0.
  one_request_depth,      ///< A connect request has only one of the read depths.
  hidden_read,            ///< A read whose local key is 1 is not reported.
  no_null_elements,       ///< The first element of a write is looked at, so there has to be one.
  no_errno,               ///< More than 96 inline bytes are refused, and errno stays as it was.
  swapped_refusal,        ///< An Intel device, whose codes for a refusal and a rejection are not siw's.
  unfenced_writes,        ///< A Chelsio device, which ignores the fence of any request but a send.
  one_inline_element,     ///< An Intel device, which sends only the first element of inline data.
  no_connections,         ///< The device is neither InfiniBand nor iWARP.
};

bool has(Habit habit);

/// Has `queue_pair` refuse posts, and if it `is_closing`, say that it has left the ready state.
void refuse_posts(const ibv_qp& queue_pair, bool is_closing);
/// With Habit::late_last_wqe: the next message for `queue_pair` takes a shared receive, and never ends.
void stall_next_receive(const ibv_qp& queue_pair);
/// Changes the hardware address beneath the latest listener, which then gets no more requests. The next
/// `failing_binds` binds find the address unavailable.
void fail_over(int failing_binds);
/// While true, connect requests get no answer, as at a host with no adapter: they are not even sent.
void lose_requests(bool loses);
/// While true, no address has a route.
void lose_routes(bool loses);

}  // namespace verbena::test::adapter
