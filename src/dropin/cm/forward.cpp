// All of librdmacm.so.1.

#include <cerrno>
#include <cstdint>

#include "dropin/cm/calls.hpp"

// Every call takes at most six integers or pointers, and returns at most one. Those travel in the same
// registers whatever their types, so one signature forwards them all.
using Word = std::intptr_t;

#define VERBENA_FORWARD(name)                              \
  Word verbena_##name(Word, Word, Word, Word, Word, Word); \
  Word name(Word a, Word b, Word c, Word d, Word e, Word f) { return verbena_##name(a, b, c, d, e, f); }

#define VERBENA_REFUSE(name) \
  Word name() {              \
    errno = EOPNOTSUPP;      \
    return -1;               \
  }

extern "C" {

VERBENA_CM_CALLS(VERBENA_FORWARD)

VERBENA_REFUSE(rdma_query_addrinfo)
VERBENA_REFUSE(rdma_resolve_addrinfo)
VERBENA_REFUSE(rdma_write_cm_event)

}  // extern "C"
