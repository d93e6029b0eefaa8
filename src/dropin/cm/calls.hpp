#pragma once

// The calls of librdmacm.so.1. They are carried out in libibverbs.so.1, beside the process's one device,
// under names that start with `verbena_`.
// clang-format off
#define VERBENA_CM_CALLS(X) \
  X(raccept) X(rbind) X(rclose) X(rconnect) X(rdma_accept) X(rdma_ack_cm_event) X(rdma_bind_addr) \
  X(rdma_connect) X(rdma_create_ep) X(rdma_create_event_channel) X(rdma_create_id) X(rdma_create_qp) \
  X(rdma_create_qp_ex) X(rdma_create_srq) X(rdma_create_srq_ex) X(rdma_destroy_ep) \
  X(rdma_destroy_event_channel) X(rdma_destroy_id) X(rdma_destroy_qp) X(rdma_destroy_srq) \
  X(rdma_disconnect) X(rdma_establish) X(rdma_event_str) X(rdma_free_devices) X(rdma_freeaddrinfo) \
  X(rdma_get_cm_event) X(rdma_get_devices) X(rdma_get_dst_port) X(rdma_get_remote_ece) X(rdma_get_request) \
  X(rdma_get_src_port) X(rdma_getaddrinfo) X(rdma_init_qp_attr) X(rdma_join_multicast) \
  X(rdma_join_multicast_ex) X(rdma_leave_multicast) X(rdma_listen) X(rdma_migrate_id) X(rdma_notify) \
  X(rdma_reject) X(rdma_reject_ece) X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_set_local_ece) \
  X(rdma_set_option) X(rfcntl) X(rgetpeername) X(rgetsockname) X(rgetsockopt) X(rlisten) X(rpoll) X(rread) \
  X(rreadv) X(rrecv) X(rrecvfrom) X(rrecvmsg) X(rselect) X(rsend) X(rsendmsg) X(rsendto) X(rsetsockopt) \
  X(rshutdown) X(rsocket) X(rwrite) X(rwritev) X(repoll_create) X(repoll_ctl) X(repoll_wait) X(riomap) \
  X(riounmap) X(riowrite)
// clang-format on
