#pragma once

#include <array>

namespace verbena::test::ibv {

/// A way in which the drop-in differs from Soft-RoCE, and is right to. The strings but the last are regular
/// expressions.
struct Exception {
  enum class Then : bool { scripts_part, scripts_go_on };

  const char* step;      ///< Found in the opening and the latest order, as in "rc srq=0: post send".
  const char* question;  ///< Empty for the answer to that order itself.
  const char* kernel;
  const char* drop_in;
  Then then;
  const char* reason;
};

inline constexpr auto diverge = Exception::Then::scripts_part;
inline constexpr auto go_on = Exception::Then::scripts_go_on;

// The functions are those of Linux 6.12 and rdma-core 44. mlx5's statuses come from its firmware, so for
// those the reasons name the drivers that choose theirs in the open, and the tests of google/rdma-unit-test,
// which run on it.
inline constexpr std::array exceptions{
    // What a failure is called.
    Exception{
        "post send.* size=101", "sends|receives", "(REM_OP|LOC_QP_OP)#.*", "(REM_INV_REQ|LOC_LEN)#.*", go_on,
        "rxe's copy_data() gives EINVAL for a short receive, so send_data_in() misses its own length "
        "error. rvt_ruc_loopback() has the invalid request, and siw_send_check_ntoh() the length error."},
    Exception{
        "post send", "receives", "LOC_QP_OP#.*", "LOC_PROT#.*", go_on,
        "A receive with a bad key is a protection error in rdmavt's init_sge(), and in BadRecvLkey on mlx5."},
    Exception{"post write_imm", "receives", "REM_ACCESS#.*", "LOC_ACCESS#.*", go_on,
              "rxe gives the receive the requester's status. rdma-unit-test expects the local access error "
              "of mlx5."},
    Exception{
        "post", "sends", "FLUSH#\\d+", "(LOC_PROT|LOC_QP_OP|MW_BIND)#\\d+", go_on,
        "rxe_requester() gives the request its own status, and flush_send_queue() then overwrites that. "
        "mlx5_handle_error_cqe() passes each of the three on."},
    Exception{"post", "events", "none|LAST_WQE", "QP_(REQ|ACCESS)_ERR( LAST_WQE)?", go_on,
              "rxe raises these two events nowhere. mlx5_ib_handle_qp_event() raises both."},
    Exception{"modify error|post write size=\\d+ id", "events", "LAST_WQE", "none", go_on,
              "rxe's flush_recv_queue() raises it whenever the responder runs in the error state. "
              "rvt_error_qp() asks for it only as a queue pair enters that state."},

    // Whether and when it is found.
    Exception{"post bind key=window2 tag=[2-9]", "sends", "FLUSH#\\d+", "bind#\\d+", diverge,
              "rxe_bind_mw() wants the window's latest key in `ibv_mw`, where no call puts it. mlx5's "
              "set_umr_control_seg() only has the adapter check that the window is free."},
    Exception{
        "modify .* toggle=1$", "", "ok", "EINVAL", diverge,
        "rxe checks a mask only if it names a state. mlx5_ib_modify_qp() always calls ib_modify_qp_is_ok()."},
    Exception{
        "post add to=", "", "EINVAL", "ok", diverge,
        "rxe's validate_send_wr() refuses a misaligned atomic. mlx5's _mlx5_post_send() does not look, and "
        "rxe's own responder calls it an invalid request."},
    Exception{
        "receive", "receives", "none", "FLUSH#\\d+", diverge,
        "rxe's library does not tell the kernel of a receive, so it is flushed only when the responder next "
        "runs. The kernel's __ib_drain_rq() counts on every adapter to flush it at once."},
};

}  // namespace verbena::test::ibv
