// Chains and completions pass between the public headers and libibverbs with a cast. This proves it sound.

#include "verbena/detail/layout.hpp"

#include <infiniband/verbs.h>

#include <cstddef>

#include "verbena/verbs/memory_options.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::hardware {
namespace {

template <typename Ours, typename Theirs>
constexpr bool same_shape = sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs);

template <auto Ours, auto Theirs>
constexpr bool same_value = static_cast<unsigned>(Ours) == static_cast<unsigned>(Theirs);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VERBENA_SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(detail::Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(decltype(detail::Ours{}.ours)) == sizeof(decltype(Theirs{}.theirs)))
// NOLINTEND(bugprone-macro-parentheses)

static_assert(same_shape<detail::Sge, ibv_sge>);
VERBENA_SAME_FIELD(Sge, address, ibv_sge, addr);
VERBENA_SAME_FIELD(Sge, length, ibv_sge, length);
VERBENA_SAME_FIELD(Sge, key, ibv_sge, lkey);

static_assert(same_shape<detail::SendWr, ibv_send_wr>);
VERBENA_SAME_FIELD(SendWr, id, ibv_send_wr, wr_id);
VERBENA_SAME_FIELD(SendWr, next, ibv_send_wr, next);
VERBENA_SAME_FIELD(SendWr, elements, ibv_send_wr, sg_list);
VERBENA_SAME_FIELD(SendWr, element_count, ibv_send_wr, num_sge);
VERBENA_SAME_FIELD(SendWr, opcode, ibv_send_wr, opcode);
VERBENA_SAME_FIELD(SendWr, flags, ibv_send_wr, send_flags);
VERBENA_SAME_FIELD(SendWr, immediate, ibv_send_wr, imm_data);
VERBENA_SAME_FIELD(SendWr, remote_address, ibv_send_wr, wr.rdma.remote_addr);
VERBENA_SAME_FIELD(SendWr, remote_address, ibv_send_wr, wr.atomic.remote_addr);
VERBENA_SAME_FIELD(SendWr, rdma.key, ibv_send_wr, wr.rdma.rkey);
VERBENA_SAME_FIELD(SendWr, atomic.compare_or_add, ibv_send_wr, wr.atomic.compare_add);
VERBENA_SAME_FIELD(SendWr, atomic.swap, ibv_send_wr, wr.atomic.swap);
VERBENA_SAME_FIELD(SendWr, atomic.key, ibv_send_wr, wr.atomic.rkey);

static_assert(same_shape<detail::ReceiveWr, ibv_recv_wr>);
VERBENA_SAME_FIELD(ReceiveWr, id, ibv_recv_wr, wr_id);
VERBENA_SAME_FIELD(ReceiveWr, next, ibv_recv_wr, next);
VERBENA_SAME_FIELD(ReceiveWr, elements, ibv_recv_wr, sg_list);
VERBENA_SAME_FIELD(ReceiveWr, element_count, ibv_recv_wr, num_sge);

static_assert(same_shape<WorkCompletion, ibv_wc>);
static_assert(same_shape<detail::Wc, ibv_wc>);
VERBENA_SAME_FIELD(Wc, id, ibv_wc, wr_id);
VERBENA_SAME_FIELD(Wc, status, ibv_wc, status);
VERBENA_SAME_FIELD(Wc, opcode, ibv_wc, opcode);
VERBENA_SAME_FIELD(Wc, vendor_error, ibv_wc, vendor_err);
VERBENA_SAME_FIELD(Wc, length, ibv_wc, byte_len);
VERBENA_SAME_FIELD(Wc, immediate, ibv_wc, imm_data);
VERBENA_SAME_FIELD(Wc, queue_pair_number, ibv_wc, qp_num);
VERBENA_SAME_FIELD(Wc, source_queue_pair, ibv_wc, src_qp);
VERBENA_SAME_FIELD(Wc, flags, ibv_wc, wc_flags);

#undef VERBENA_SAME_FIELD

static_assert(same_value<detail::completion_has_immediate, IBV_WC_WITH_IMM>);

static_assert(same_value<detail::SendOpcode::write, IBV_WR_RDMA_WRITE>);
static_assert(same_value<detail::SendOpcode::write_with_immediate, IBV_WR_RDMA_WRITE_WITH_IMM>);
static_assert(same_value<detail::SendOpcode::send, IBV_WR_SEND>);
static_assert(same_value<detail::SendOpcode::send_with_immediate, IBV_WR_SEND_WITH_IMM>);
static_assert(same_value<detail::SendOpcode::read, IBV_WR_RDMA_READ>);
static_assert(same_value<detail::SendOpcode::compare_swap, IBV_WR_ATOMIC_CMP_AND_SWP>);
static_assert(same_value<detail::SendOpcode::fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD>);

static_assert(same_value<SendFlags::fenced, IBV_SEND_FENCE>);
static_assert(same_value<SendFlags::signaled, IBV_SEND_SIGNALED>);
static_assert(same_value<SendFlags::solicited, IBV_SEND_SOLICITED>);
static_assert(same_value<SendFlags::inlined, IBV_SEND_INLINE>);

static_assert(same_value<Access::local_write, IBV_ACCESS_LOCAL_WRITE>);
static_assert(same_value<Access::remote_write, IBV_ACCESS_REMOTE_WRITE>);
static_assert(same_value<Access::remote_read, IBV_ACCESS_REMOTE_READ>);
static_assert(same_value<Access::remote_atomic, IBV_ACCESS_REMOTE_ATOMIC>);

static_assert(same_value<Opcode::send, IBV_WC_SEND>);
static_assert(same_value<Opcode::write, IBV_WC_RDMA_WRITE>);
static_assert(same_value<Opcode::read, IBV_WC_RDMA_READ>);
static_assert(same_value<Opcode::compare_swap, IBV_WC_COMP_SWAP>);
static_assert(same_value<Opcode::fetch_add, IBV_WC_FETCH_ADD>);
static_assert(same_value<Opcode::receive, IBV_WC_RECV>);
static_assert(same_value<Opcode::receive_write_immediate, IBV_WC_RECV_RDMA_WITH_IMM>);

static_assert(same_value<CompletionStatus::success, IBV_WC_SUCCESS>);
static_assert(same_value<CompletionStatus::local_length_error, IBV_WC_LOC_LEN_ERR>);
static_assert(same_value<CompletionStatus::local_operation_error, IBV_WC_LOC_QP_OP_ERR>);
static_assert(same_value<CompletionStatus::local_protection_error, IBV_WC_LOC_PROT_ERR>);
static_assert(same_value<CompletionStatus::flushed, IBV_WC_WR_FLUSH_ERR>);
static_assert(same_value<CompletionStatus::bad_response, IBV_WC_BAD_RESP_ERR>);
static_assert(same_value<CompletionStatus::local_access_error, IBV_WC_LOC_ACCESS_ERR>);
static_assert(same_value<CompletionStatus::remote_invalid_request, IBV_WC_REM_INV_REQ_ERR>);
static_assert(same_value<CompletionStatus::remote_access_error, IBV_WC_REM_ACCESS_ERR>);
static_assert(same_value<CompletionStatus::remote_operation_error, IBV_WC_REM_OP_ERR>);
static_assert(same_value<CompletionStatus::retry_exceeded, IBV_WC_RETRY_EXC_ERR>);
static_assert(same_value<CompletionStatus::receiver_not_ready, IBV_WC_RNR_RETRY_EXC_ERR>);
static_assert(same_value<CompletionStatus::remote_aborted, IBV_WC_REM_ABORT_ERR>);
static_assert(same_value<CompletionStatus::fatal_error, IBV_WC_FATAL_ERR>);
static_assert(same_value<CompletionStatus::response_timeout, IBV_WC_RESP_TIMEOUT_ERR>);
static_assert(same_value<CompletionStatus::general_error, IBV_WC_GENERAL_ERR>);

}  // namespace
}  // namespace verbena::hardware
