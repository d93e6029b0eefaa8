#include "dropin/objects.hpp"
#include "provider/software/datagram/routing_header.hpp"

namespace verbena::dropin {
namespace {

/// Fills in the route back to the sender of a datagram. The start of a receive need not be aligned.
void reverse_header(const AdapterPort& port, const std::byte* bytes, ibv_global_route& route) {
  const software::RoutingHeader header = software::RoutingHeader::decode(bytes);
  if (software::is_multicast(software::Host{header.destination}.with_port(0))) {
    refuse(EINVAL, "the datagram was sent to a multicast group, so its header has no GID of this port");
  }
  route.dgid = std::bit_cast<ibv_gid>(header.source);
  route.sgid_index = port.index_for(
      {.gid = header.destination, .type = header.is_over_udp ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1});
  route.traffic_class = header.traffic_class;
  route.flow_label = header.flow_label;
  route.hop_limit = header.hop_limit;
}

}  // namespace

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* native, ibv_ah_attr* attributes) {
  return value_call("ibv_create_ah", [&]() -> ibv_ah* {
    auto handle = std::make_unique<AddressHandle>();
    handle->parent = Use(&own<Domain>(native));
    if (required(attributes).port_num != port_number) {
      refuse(EINVAL, "port_num is {}, and the device has only port 1", attributes->port_num);
    }
    handle->context = native->context;
    handle->pd = native;
    describe_call("pd={}, dlid={:#x}, is_global={}", fmt::ptr(native), attributes->dlid,
                  attributes->is_global);
    const Context& context = *handle->parent->owner;
    if (context.adapter->is_iwarp()) {
      decline(EOPNOTSUPP, "iWARP has no datagrams");
    }
    handle->share = Share(*context.adapter, Counted::ah);
    const software::DatagramPath path = context.adapter->port().path_of(*attributes);
    const auto lock = context.device->lock();
    handle->path = context.device->port().datagrams().number_of(path);
    return handle.release();
  });
}

int ibv_destroy_ah(ibv_ah* native) {
  return destroy_call<AddressHandle>("ibv_destroy_ah", native, [](const AddressHandle& /*handle*/) {});
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port, ibv_wc* completion, ibv_grh* header,
                        ibv_ah_attr* attributes) {
  return system_call("ibv_init_ah_from_wc", [&] {
    const AdapterPort& own_port = own<Context>(context).adapter->port();
    const software::Host& own_host = own_port.network().host;
    required(attributes) = {};
    if ((required(completion).wc_flags & IBV_WC_GRH) != 0) {
      attributes->is_global = 1;
      reverse_header(own_port, &required(reinterpret_cast<std::byte*>(header)), attributes->grh);
    } else if (own_port.lid() == 0) {  // An `ib` device has sent to a `roce` one.
      *attributes =
          own_port.attributes_for(own_host.neighbour(completion->slid).value_or(own_host), own_host);
    }
    attributes->dlid = completion->slid;
    attributes->sl = completion->slid != 0 ? completion->sl : 0;  // On RoCE it is the type of the packet.
    attributes->port_num = port;
  });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* domain, ibv_wc* completion, ibv_grh* header, std::uint8_t port) {
  ibv_ah_attr attributes{};
  return ibv_init_ah_from_wc(domain != nullptr ? domain->context : nullptr, port, completion, header,
                             &attributes) == 0
             ? ibv_create_ah(domain, &attributes)
             : nullptr;
}

}  // extern "C"

}  // namespace verbena::dropin
