// The devices, their contexts and their asynchronous events, and the queries.

#include <algorithm>
#include <cstring>

#include "dropin/queue_pair.hpp"
#include "provider/software/software.hpp"
#include "verbena/base/version.hpp"

#undef ibv_query_port

namespace verbena::dropin {
namespace {

const Adapter& adapter_of(ibv_context* context) { return *Context::of(required(context)).adapter; }

__be64 guid_of(const Adapter& adapter) { return std::bit_cast<ibv_gid>(adapter.gid()).global.interface_id; }

void check_port(ibv_context* context, std::uint32_t port, std::int64_t index = 0) {
  required(context);
  if (port != port_number || index != 0) {
    decline(EINVAL, "the device has only port 1, with one GID and one P_Key");
  }
}

ibv_device_attr device_attributes(const Adapter& adapter) {
  const settings::AdapterLimits& limits = adapter.limits();
  ibv_device_attr attributes{};
  version().copy(attributes.fw_ver, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = guid_of(adapter);
  attributes.max_mr_size = limits.max_mr_size;
  attributes.page_size_cap = ~std::uint64_t{0xfff};
  attributes.vendor_id = 0x767262;  // "vrb". A real vendor's would make programs take that vendor's paths.
  attributes.vendor_part_id = attributes.hw_ver = 1;
  attributes.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                                IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
                                IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  attributes.atomic_cap = IBV_ATOMIC_GLOB;
#define VERBENA_LIMIT(name) attributes.name = static_cast<int>(limits.name)
  VERBENA_LIMIT(max_qp);
  VERBENA_LIMIT(max_qp_wr);
  VERBENA_LIMIT(max_sge);
  VERBENA_LIMIT(max_sge_rd);
  VERBENA_LIMIT(max_cq);
  VERBENA_LIMIT(max_cqe);
  VERBENA_LIMIT(max_mr);
  VERBENA_LIMIT(max_pd);
  VERBENA_LIMIT(max_qp_rd_atom);
  VERBENA_LIMIT(max_res_rd_atom);
  VERBENA_LIMIT(max_qp_init_rd_atom);
  VERBENA_LIMIT(max_mw);
  VERBENA_LIMIT(max_mcast_grp);
  VERBENA_LIMIT(max_mcast_qp_attach);
  VERBENA_LIMIT(max_total_mcast_qp_attach);
  VERBENA_LIMIT(max_ah);
  VERBENA_LIMIT(max_srq);
  VERBENA_LIMIT(max_srq_wr);
  VERBENA_LIMIT(max_srq_sge);
#undef VERBENA_LIMIT
  attributes.max_pkeys = 1;
  attributes.local_ca_ack_delay = 15;
  attributes.phys_port_cnt = 1;
  return attributes;
}

/// The caller's structure may be older or newer than ours.
template <typename Structure>
void copy_out(void* to, std::size_t size, const Structure& from) {
  std::memset(&required(static_cast<std::byte*>(to)), 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* to, std::size_t size) noexcept {
  return status_call("ibv_query_port", [&] {
    check_port(context, port);
    ibv_port_attr attributes{};
    attributes.state = IBV_PORT_ACTIVE;
    attributes.max_mtu = attributes.active_mtu = adapter_of(context).mtu();
    attributes.gid_tbl_len = attributes.pkey_tbl_len = 1;
    attributes.port_cap_flags = IBV_PORT_CM_SUP;
    attributes.max_msg_sz = provider::max_message_size;
    attributes.lid = attributes.sm_lid = adapter_of(context).lid();
    attributes.max_vl_num = 1;
    attributes.subnet_timeout = 18;
    attributes.active_width = 2;   // Four lanes,
    attributes.active_speed = 32;  // of 25 Gbit/s.
    attributes.phys_state = 5;     // The link is up.
    attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
    copy_out(to, size, attributes);
  });
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* to,
                 std::size_t size) noexcept {
  return status_call("ibv_query_device_ex", [&] {
    ibv_device_attr_ex attributes{};
    attributes.orig_attr = device_attributes(adapter_of(context));
    attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
    attributes.phys_port_cnt_ex = 1;
    copy_out(to, size, attributes);
  });
}

void copy_gid_entry(ibv_context* context, ibv_gid_entry* to, std::size_t size, std::uint32_t flags) {
  if (flags != 0 || size < sizeof *to) {
    refuse(EINVAL, "flags is not 0, or the entry is too small");
  }
  copy_out(to, size,
           ibv_gid_entry{.gid = std::bit_cast<ibv_gid>(adapter_of(context).gid()),
                         .gid_index = 0,
                         .port_num = port_number,
                         .gid_type = IBV_GID_TYPE_IB,
                         .ndev_ifindex = 0});
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  return value_call("ibv_get_device_list", [&] {
    const std::span<Adapter> adapters = Adapter::all();
    auto* list = new ibv_device* [adapters.size() + 1] {};
    std::ranges::transform(adapters, list, [](Adapter& adapter) { return &adapter.native; });
    if (count != nullptr) {
      *count = static_cast<int>(adapters.size());
    }
    return list;
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }  // The kernel does not know it.

__be64 ibv_get_device_guid(ibv_device* device) {
  __be64 guid = 0;
  status_call("ibv_get_device_guid", [&] { guid = guid_of(Adapter::of(device)); });
  return guid;
}

ibv_context* ibv_open_device(ibv_device* device) {
  return value_call("ibv_open_device", [&] {
    const Adapter& adapter = Adapter::of(device);
    describe_call("{}", device->name);
    if (const std::optional<Error> why = software::why_shm_is_unavailable()) {
      throw Error(*why);
    }
    const auto context = base::make_owned<Context>();
    context->adapter = &adapter;
    context->device = &adapter.device();
    context->sz = sizeof(verbs_context);
    context->query_port = query_port;
    context->query_device_ex = query_device;
    context->context.device = device;
    context->context.cmd_fd = context->no_commands.descriptor();
    context->context.async_fd = context->events.descriptor();
    context->context.num_comp_vectors = static_cast<int>(std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L));
    context->context.abi_compat = reinterpret_cast<void*>(
        UINTPTR_MAX);  // NOLINT(performance-no-int-to-ptr): the mark of a verbs_context.
    for (const auto add : {add_completion_calls, add_memory_calls, add_posting_calls, add_queue_pair_calls,
                           add_shared_queue_calls}) {
      add(*context);
    }
    context->self = context;
    return &context->context;
  });
}

int ibv_close_device(ibv_context* context) {
  return system_call("ibv_close_device",
                     [&] { const auto last = std::move(Context::of(required(context)).self); });
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return status_call("ibv_query_device",
                     [&] { required(attributes) = device_attributes(adapter_of(context)); });
}

int ibv_query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) {
  return status_call("ibv_query_port_speed", [&] {
    check_port(context, port);
    required(speed) = 1000;  // In units of 100 Mbit/s.
  });
}

int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  return system_call("ibv_query_gid", [&] {
    check_port(context, port, index);
    required(gid) = std::bit_cast<ibv_gid>(adapter_of(context).gid());
  });
}

int ibv_query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, int* type) {
  return system_call("ibv_query_gid_type", [&] {
    check_port(context, port, index);
    required(type) = 0;  // InfiniBand's.
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* entry,
                      std::uint32_t flags, std::size_t size) {
  return status_call("ibv_query_gid_ex", [&] {
    check_port(context, port, index);
    copy_gid_entry(context, entry, size, flags);
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t room,
                             std::uint32_t flags, std::size_t size) {
  const int failure = status_call("ibv_query_gid_table", [&] {
    if (room == 0) {
      refuse(EINVAL, "max_entries is 0, and there is one GID");
    }
    copy_gid_entry(context, entries, size, flags);
  });
  return failure != 0 ? -failure : 1;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port, int index, __be16* key) {
  return system_call("ibv_query_pkey", [&] {
    check_port(context, port, index);
    required(key) = default_partition_key;
  });
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port, __be16 key) {
  return system_call("ibv_get_pkey_index",
                     [&] { check_port(context, port, key == default_partition_key ? 0 : 1); });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::optional<ibv_async_event> taken = Context::of(*context).events.take();
  if (taken) {
    *event = *taken;
  }
  return taken ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    CompletionQueue::of(*event->element.cq).acknowledge(1);
  } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
    SharedQueue::of(*event->element.srq).acknowledge(1);
  } else {
    QueuePair::of(*event->element.qp).acknowledge(1);
  }
}

// No page is pinned, so a fork needs no preparation.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*start*/, std::size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*start*/, std::size_t /*size*/) { return 0; }

// GCC's AddressSanitizer refuses to start behind a preloaded library. Ours pass on what they interpose.
const char* __asan_default_options() { return "verify_asan_link_order=0"; }

const char* ibv_get_sysfs_path() { return "/sys"; }

}  // extern "C"

}  // namespace verbena::dropin
