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

inline constexpr std::array exceptions{
    // What a failure is called.
    Exception{"post send.* size=101", "sends|receives", "(REM_OP|LOC_QP_OP)#.*", "(REM_INV_REQ|LOC_LEN)#.*",
              go_on,
              "By the specification, a receive that is too short is a length error and an invalid request."},
    Exception{"post send", "receives", "LOC_QP_OP#.*", "LOC_PROT#.*", go_on,
              "By the specification, a receive with a bad key is a local protection error."},
    Exception{"post write_imm", "receives", "REM_ACCESS#.*", "LOC_ACCESS#.*", go_on,
              "The specification has the local access error for just this case."},
    Exception{
        "post", "sends", "FLUSH#\\d+", "(LOC_PROT|LOC_QP_OP|MW_BIND)#\\d+", go_on,
        "By the specification, the request at fault has its own status, and only later ones are flushed."},
    Exception{"post", "events", "none|LAST_WQE", "QP_(REQ|ACCESS)_ERR( LAST_WQE)?", go_on,
              "By the specification, a responder that fails with no receive to blame raises an event."},
    Exception{"modify error|post write size=\\d+ id", "events", "LAST_WQE", "none", go_on,
              "By the specification, that event comes as a queue pair enters the error state, and so once."},

    // Whether and when it is found.
    Exception{
        "post bind key=window2 tag=[2-9]", "sends", "FLUSH#\\d+", "bind#\\d+", diverge,
        "mlx5 binds a window of type 2 again after an invalidation, whatever `ibv_mw` says of its key."},
    Exception{"modify .* toggle=1$", "", "ok", "EINVAL", diverge,
              "mlx5 checks a mask against the table of transitions even if it names no state."},
    Exception{"post add to=", "", "EINVAL", "ok", diverge,
              "mlx5 posts a misaligned atomic, and by the specification the responder refuses it."},
    Exception{"receive", "receives", "none", "FLUSH#\\d+", diverge,
              "By the specification, a receive that is posted in the error state is flushed."},
};

}  // namespace verbena::test::ibv
