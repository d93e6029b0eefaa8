#include "dropin/objects.hpp"

namespace verbena::dropin {

software::DatagramPath path_of(const ibv_ah_attr& attributes) {
  if (attributes.is_global != 0 && attributes.grh.sgid_index != 0) {
    refuse(EINVAL, "grh.sgid_index is {}, and the port has only GID 0", attributes.grh.sgid_index);
  }
  software::DatagramPath path{.is_global = attributes.is_global != 0};
  if (path.is_global) {
    path.gid = std::bit_cast<software::Gid>(attributes.grh.dgid);
    path.host = software::Host::from_gid(path.gid);
  }
  if (!path.host) {
    path.host = software::Host::from_lid(attributes.dlid);
  }
  return path;
}

ibv_ah_attr attributes_for(software::Host host) {
  ibv_ah_attr attributes{};
  attributes.dlid = host.lid();
  attributes.port_num = port_number;
  attributes.is_global = software::Host::from_lid(host.lid()) != host ? 1 : 0;
  attributes.grh.dgid = std::bit_cast<ibv_gid>(host.gid());
  attributes.grh.hop_limit = 0xff;
  return attributes;
}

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
    handle->path = path_of(*attributes);
    return handle.release();
  });
}

int ibv_destroy_ah(ibv_ah* native) {
  return destroy_call<AddressHandle>("ibv_destroy_ah", native, [](const AddressHandle& /*handle*/) {});
}

int ibv_init_ah_from_wc(ibv_context* /*context*/, std::uint8_t port, ibv_wc* completion, ibv_grh* header,
                        ibv_ah_attr* attributes) {
  return system_call("ibv_init_ah_from_wc", [&] {
    required(attributes) = {};
    attributes->dlid = required(completion).slid;
    attributes->sl = completion->sl;
    attributes->port_num = port;
    if ((completion->wc_flags & IBV_WC_GRH) != 0) {
      attributes->is_global = 1;
      attributes->grh.hop_limit = 0xff;
      // The start of a receive need not be aligned.
      std::memcpy(&attributes->grh.dgid,
                  &required(reinterpret_cast<std::byte*>(header)) + offsetof(ibv_grh, sgid), sizeof(ibv_gid));
    }
  });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* domain, ibv_wc* completion, ibv_grh* header, std::uint8_t port) {
  ibv_ah_attr attributes{};
  return ibv_init_ah_from_wc(nullptr, port, completion, header, &attributes) == 0
             ? ibv_create_ah(domain, &attributes)
             : nullptr;
}

}  // extern "C"

}  // namespace verbena::dropin
