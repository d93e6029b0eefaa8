#include "dropin/objects.hpp"

namespace verbena::dropin {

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
    const software::DatagramPath path = context.adapter->path_of(*attributes);
    const auto lock = context.device->lock();
    handle->path = context.device->port().datagrams().number_of(path);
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
