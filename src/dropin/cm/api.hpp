#pragma once

// The headers of librdmacm, with its calls renamed for the linker.

#include "dropin/cm/calls.hpp"

#define VERBENA_PRAGMA(text) _Pragma(#text)
#define VERBENA_RENAME(name) VERBENA_PRAGMA(redefine_extname name verbena_##name)
VERBENA_CM_CALLS(VERBENA_RENAME)

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>

// Releases before 65 lack these.
extern "C" {
int repoll_create(int flags);
int repoll_ctl(int set, int change, int number, epoll_event* event);
int repoll_wait(int set, epoll_event* events, int room, int milliseconds);
}

// GCC's renaming does not reach a definition inside a namespace.
#ifndef __clang__
namespace verbena::dropin {
#define VERBENA_RENAME_HERE(name) extern "C" decltype(::name) name __asm__("verbena_" #name);
VERBENA_CM_CALLS(VERBENA_RENAME_HERE)
}  // namespace verbena::dropin
#endif
