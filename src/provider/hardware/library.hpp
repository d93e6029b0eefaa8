#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <string_view>

#include "base/cancellation.hpp"
#include "verbena/base/error.hpp"

namespace verbena::hardware {

// Each function with the symbol version that the headers describe. The data path (ibv_post_send,
// ibv_post_recv, ibv_post_srq_recv, ibv_poll_cq, ibv_req_notify_cq) is inline in the headers and needs no
// symbol.
#define VERBENA_RDMA_FUNCTIONS(X)            \
  X(ibv_ack_async_event, "IBVERBS_1.1")      \
  X(ibv_ack_cq_events, "IBVERBS_1.1")        \
  X(ibv_alloc_pd, "IBVERBS_1.1")             \
  X(ibv_close_device, "IBVERBS_1.1")         \
  X(ibv_create_comp_channel, "IBVERBS_1.0")  \
  X(ibv_create_cq, "IBVERBS_1.1")            \
  X(ibv_create_qp, "IBVERBS_1.1")            \
  X(ibv_create_srq, "IBVERBS_1.1")           \
  X(ibv_dealloc_pd, "IBVERBS_1.1")           \
  X(ibv_dereg_mr, "IBVERBS_1.1")             \
  X(ibv_destroy_comp_channel, "IBVERBS_1.0") \
  X(ibv_destroy_cq, "IBVERBS_1.1")           \
  X(ibv_destroy_qp, "IBVERBS_1.1")           \
  X(ibv_destroy_srq, "IBVERBS_1.1")          \
  X(ibv_event_type_str, "IBVERBS_1.1")       \
  X(ibv_free_device_list, "IBVERBS_1.1")     \
  X(ibv_get_async_event, "IBVERBS_1.1")      \
  X(ibv_get_cq_event, "IBVERBS_1.1")         \
  X(ibv_get_device_list, "IBVERBS_1.1")      \
  X(ibv_modify_qp, "IBVERBS_1.1")            \
  X(ibv_modify_srq, "IBVERBS_1.1")           \
  X(ibv_open_device, "IBVERBS_1.1")          \
  X(ibv_query_device, "IBVERBS_1.1")         \
  X(ibv_query_port, "IBVERBS_1.1")           \
  X(ibv_query_qp, "IBVERBS_1.1")             \
  X(ibv_reg_mr, "IBVERBS_1.1")               \
  X(rdma_accept, "RDMACM_1.0")               \
  X(rdma_ack_cm_event, "RDMACM_1.0")         \
  X(rdma_bind_addr, "RDMACM_1.0")            \
  X(rdma_connect, "RDMACM_1.0")              \
  X(rdma_create_event_channel, "RDMACM_1.0") \
  X(rdma_create_id, "RDMACM_1.0")            \
  X(rdma_destroy_id, "RDMACM_1.0")           \
  X(rdma_disconnect, "RDMACM_1.0")           \
  X(rdma_establish, "RDMACM_1.2")            \
  X(rdma_free_devices, "RDMACM_1.0")         \
  X(rdma_get_cm_event, "RDMACM_1.0")         \
  X(rdma_get_devices, "RDMACM_1.0")          \
  X(rdma_init_qp_attr, "RDMACM_1.2")         \
  X(rdma_listen, "RDMACM_1.0")               \
  X(rdma_notify, "RDMACM_1.0")               \
  X(rdma_reject, "RDMACM_1.0")               \
  X(rdma_resolve_addr, "RDMACM_1.0")         \
  X(rdma_resolve_route, "RDMACM_1.0")        \
  X(rdma_set_option, "RDMACM_1.0")

// These two are also macros, which expand to references that would need the library at link time.
#undef ibv_query_port
#undef ibv_reg_mr

/// A function of rdma-core's. Most of them write() to the kernel, which is a cancellation point.
template <typename Pointer>
struct LoadedFunction;

template <typename Result, typename... Args>
struct LoadedFunction<Result (*)(Args...)> {
  Result operator()(Args... args) const { return base::uncancelled(function, args...); }

  Result (*function)(Args...) = nullptr;
};

/// rdma-core, loaded at run time. An `ibv_` call returns an error number, or null with `errno` set. The
/// `rdma_` calls, and the two that get events, return -1 with `errno` set.
struct Library {
#define VERBENA_DECLARE(name, version) \
  LoadedFunction<decltype(&::name)> name;  // NOLINT(bugprone-macro-parentheses)
  VERBENA_RDMA_FUNCTIONS(VERBENA_DECLARE)
#undef VERBENA_DECLARE
};

/// Loads it on first use. If that failed, this and every later call throw the same Errc::unsupported.
const Library& library();

/// The Error for a verb that failed with `number`. It names the memlock limit where that may be the cause.
Error verb_error(int number, std::string_view operation);
/// Throws it unless `number` is 0.
inline void check_verb(int number, std::string_view operation) {
  if (number != 0) {
    throw verb_error(number, operation);
  }
}

/// Has a doorbell that is a system call rung with cancellation disabled. Adapters post without one, and so do
/// not pay for this.
void guard_doorbell(ibv_context& context) noexcept;

/// rdma-core opens its descriptors blocking.
void make_non_blocking(int descriptor);

struct NativeDeleter {
  void operator()(ibv_context* context) const noexcept { library().ibv_close_device(context); }
  void operator()(ibv_pd* domain) const noexcept { library().ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const noexcept { library().ibv_dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const noexcept { library().ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const noexcept { library().ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const noexcept { library().ibv_destroy_srq(queue); }
  void operator()(ibv_qp* queue_pair) const noexcept { library().ibv_destroy_qp(queue_pair); }
  void operator()(ibv_device** list) const noexcept { library().ibv_free_device_list(list); }
  void operator()(rdma_cm_id* id) const noexcept { library().rdma_destroy_id(id); }
};

/// Owns an rdma-core object. Destroying one waits until its events are acknowledged, so whoever gets an event
/// acknowledges it before doing anything else.
template <typename Object>
using Native = std::unique_ptr<Object, NativeDeleter>;

/// Takes what a creating verb returned, or throws for the `errno` behind a null.
template <typename Object>
Native<Object> own(Object* created, std::string_view operation) {
  if (created == nullptr) {
    throw verb_error(errno, operation);
  }
  return Native<Object>(created);
}

}  // namespace verbena::hardware
