#pragma once

#include "provider/hardware/library.hpp"
#include "provider/hardware/quirks.hpp"
#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"

// Steps on an `rdma_cm_id` that listeners and connections share. All throw Error.

namespace verbena::hardware {

/// How long the kernel looks for an address or a route. A connection keeps its own deadline.
inline constexpr int resolve_timeout_ms = 10000;

/// Returns 0 or the `errno`. Binding an adapter's address also ties the id to that adapter.
int bind_id(rdma_cm_id& id, const SocketAddress& address);

/// bind_id() for an id that will listen or connect. For port 0, it picks one that TCP has free too.
void bind_for_traffic(rdma_cm_id& id, const SocketAddress& address);

void keep_to_one_ip_version(rdma_cm_id& id);

/// Sets the traffic class and the acknowledgement timeout.
void apply_options(rdma_cm_id& id, const ConnectionOptions& options);

/// Moves a queue pair to IBV_QPS_INIT, with what the connection manager knows of the path.
void initialise_queue_pair(rdma_cm_id& id, ibv_qp& queue_pair);

/// Moves it on to IBV_QPS_RTS. A client's depths come from the reply, and a server's from `parameters`.
void connect_queue_pair(rdma_cm_id& id, ibv_qp& queue_pair, const ConnectionParameters& parameters,
                        bool is_server, const Quirks& quirks);

/// It refers to the private data in `parameters`.
rdma_conn_param native_parameters(const ConnectionParameters& parameters, const ibv_qp& queue_pair) noexcept;

}  // namespace verbena::hardware
