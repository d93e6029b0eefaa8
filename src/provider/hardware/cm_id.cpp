#include "provider/hardware/cm_id.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "base/errors.hpp"
#include "base/kernel.hpp"
#include "base/socket.hpp"

namespace verbena::hardware {
namespace {

template <typename Value>
void set_id_option(rdma_cm_id& id, int name, Value value, std::string_view operation) {
  base::check_call(library().rdma_set_option(&id, RDMA_OPTION_ID, name, &value, sizeof value), operation);
}

/// InfiniBand's timeouts are 4.096 us times a power of two. The power 0 stands for never.
std::uint8_t timeout_exponent(std::chrono::microseconds timeout) noexcept {
  constexpr std::uint8_t largest = 31;
  constexpr std::chrono::nanoseconds unit(4096);
  std::uint8_t exponent = 1;
  while (exponent < largest &&
         std::chrono::floor<std::chrono::microseconds>(unit * (1LL << exponent)) < timeout) {
    ++exponent;
  }
  return exponent;
}

/// How long the peer waits before it tries a send again, as InfiniBand encodes it. The kernel's default is
/// 655 ms.
std::uint8_t receiver_not_ready_timer(std::uint8_t retries) noexcept {
  constexpr std::uint8_t under_one_millisecond = 12;
  constexpr std::uint8_t twenty_milliseconds = 22;  // Gives a few retries some time to succeed.
  return retries == retry_forever ? under_one_millisecond : twenty_milliseconds;
}

template <typename Adjust>
void move_queue_pair(rdma_cm_id& id, ibv_qp& queue_pair, ibv_qp_state state, Adjust adjust) {
  constexpr std::string_view operation = "set up a queue pair";
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  base::check_call(library().rdma_init_qp_attr(&id, &attributes, &mask), operation);
  adjust(attributes);
  check_verb(library().ibv_modify_qp(&queue_pair, &attributes, mask), operation);
}

/// 0 if there is none: InfiniBand and RoCE can do without.
std::uint16_t free_tcp_port(const SocketAddress& address, std::string_view operation) {
  const base::Descriptor socket = base::open_socket(address.family(), SOCK_STREAM, operation);
  sockaddr_storage native{};
  address.to_native(native);
  const bool found = kernel::bind(socket.get(), reinterpret_cast<sockaddr*>(&native), sizeof native) == 0;
  return found ? base::local_address_of(socket).port() : 0;
}

}  // namespace

int bind_id(rdma_cm_id& id, const SocketAddress& address) {
  sockaddr_storage native{};
  address.to_native(native);
  const base::OpeningScope scope;
  return library().rdma_bind_addr(&id, reinterpret_cast<sockaddr*>(&native)) == 0 ? 0 : errno;
}

// The connection manager picks from a space of its own, but an iWARP driver then binds that port in TCP,
// where a socket may have it, or linger on it.
void bind_for_traffic(rdma_cm_id& id, const SocketAddress& address) {
  constexpr int most_picks = 16;
  const std::string operation = "bind to " + address.to_string();
  int number = EADDRINUSE;
  for (int pick = 0; address.port() == 0 && pick < most_picks && number == EADDRINUSE; ++pick) {
    number = bind_id(id, address.with_port(free_tcp_port(address, operation)));
  }
  if (number == EADDRINUSE) {
    number = bind_id(id, address);
  }
  if (number != 0) {
    throw base::errno_error(number, operation);
  }
}

void keep_to_one_ip_version(rdma_cm_id& id) {
  set_id_option(id, RDMA_OPTION_ID_AFONLY, 1, "choose the IP version to listen on");
}

void apply_options(rdma_cm_id& id, const ConnectionOptions& options) {
  if (options.traffic_class) {
    set_id_option(id, RDMA_OPTION_ID_TOS, *options.traffic_class, "set the traffic class");
  }
  if (options.acknowledgement_timeout) {
    set_id_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, timeout_exponent(*options.acknowledgement_timeout),
                  "set the acknowledgement timeout");
  }
}

void initialise_queue_pair(rdma_cm_id& id, ibv_qp& queue_pair) {
  move_queue_pair(id, queue_pair, IBV_QPS_INIT, [](ibv_qp_attr&) {});
}

void connect_queue_pair(rdma_cm_id& id, ibv_qp& queue_pair, const ConnectionParameters& parameters,
                        bool is_server, const Quirks& quirks) {
  initialise_queue_pair(id, queue_pair);  // Again, since the access rights depend on the handshake.
  move_queue_pair(id, queue_pair, IBV_QPS_RTR, [&](ibv_qp_attr& attributes) {
    attributes.min_rnr_timer = receiver_not_ready_timer(parameters.receiver_not_ready_retries);
    if (is_server) {
      attributes.max_dest_rd_atomic = parameters.responder_resources;
    }
  });
  move_queue_pair(id, queue_pair, IBV_QPS_RTS, [&](ibv_qp_attr& attributes) {
    if (quirks.retries_for_ever) {
      attributes.retry_cnt = std::min<std::uint8_t>(attributes.retry_cnt, retry_forever - 1);
    }
    if (is_server) {
      attributes.max_rd_atomic = parameters.initiator_depth;
    }
  });
}

rdma_conn_param native_parameters(const ConnectionParameters& parameters, const ibv_qp& queue_pair) noexcept {
  return {.private_data = parameters.private_data.bytes().data(),
          .private_data_len = static_cast<std::uint8_t>(parameters.private_data.size()),
          .responder_resources = parameters.responder_resources,
          .initiator_depth = parameters.initiator_depth,
          .flow_control = 1,
          .retry_count = parameters.retry_count,
          .rnr_retry_count = parameters.receiver_not_ready_retries,
          .srq = static_cast<std::uint8_t>(queue_pair.srq != nullptr),
          .qp_num = queue_pair.qp_num};
}

}  // namespace verbena::hardware
