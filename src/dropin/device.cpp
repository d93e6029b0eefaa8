// The devices, their contexts and their asynchronous events, and the queries.

#include <algorithm>
#include <cstring>

#include "dropin/device_events.hpp"
#include "dropin/queue_pair.hpp"
#include "provider/software/software.hpp"

#undef ibv_query_port

namespace verbena::dropin {
namespace {

const Adapter& adapter_of(ibv_context* context) {
  const Context& own_context = Context::of(required(context));
  own_context.check_device();
  return *own_context.adapter;
}

const AdapterPort& port_of(ibv_context* context, std::uint32_t port) {
  if (port != port_number) {
    decline(EINVAL, "the device has only port 1");
  }
  return adapter_of(context).port();
}

void check_index(const char* table, std::int64_t index, std::int64_t size) {
  if (index < 0 || index >= size) {
    decline(EINVAL, "the index is {}, and the {} table has {} entries", index, table, size);
  }
}

/// Empty if that entry is.
std::optional<ibv_gid_entry> gid_entry(const AdapterPort& port, std::int64_t index) {
  const ibv_port_attr attributes = port.attributes();
  check_index("GID", index, attributes.gid_tbl_len);
  if (index >= std::ssize(port.gids())) {
    return std::nullopt;
  }
  const auto& [gid, type] = port.gids()[static_cast<std::size_t>(index)];
  return ibv_gid_entry{
      .gid = std::bit_cast<ibv_gid>(gid),
      .gid_index = static_cast<std::uint32_t>(index),
      .port_num = port_number,
      .gid_type = type,
      .ndev_ifindex = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? port.interface_index() : 0};
}

/// The caller's structure may be older or newer than ours.
template <typename Structure>
void copy_out(void* to, std::size_t size, const Structure& from) {
  std::memset(&required(static_cast<std::byte*>(to)), 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* to, std::size_t size) noexcept {
  return status_call("ibv_query_port", [&] { copy_out(to, size, port_of(context, port).attributes()); });
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* to,
                 std::size_t size) noexcept {
  return status_call("ibv_query_device_ex", [&] {
    ibv_device_attr_ex attributes{};
    attributes.orig_attr = adapter_of(context).attributes();
    attributes.device_cap_flags_ex = attributes.orig_attr.device_cap_flags;
    attributes.phys_port_cnt_ex = 1;
    copy_out(to, size, attributes);
  });
}

void check_entry_format(std::size_t size, std::uint32_t flags) {
  if (flags != 0 || size < sizeof(ibv_gid_entry)) {
    refuse(EINVAL, "flags is not 0, or the entry is too small");
  }
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  return value_call("ibv_get_device_list", [&] {
    Adapter::start_faults();
    auto* list = new ibv_device* [Adapter::all().size() + 1] {};
    int listed = 0;
    for (Adapter& adapter : Adapter::all()) {
      if (!adapter.port().is_removed()) {
        list[listed++] = &adapter.native;
      }
    }
    if (count != nullptr) {
      *count = listed;
    }
    return list;
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }  // The kernel does not know it.

__be64 ibv_get_device_guid(ibv_device* device) {
  __be64 guid = 0;
  status_call("ibv_get_device_guid", [&] { guid = Adapter::of(device).port().guid(); });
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
    if (context->device->is_removed) {
      decline(ENOENT, "the device has been removed");
    }
    watch_device(*context);
    context->self = context;
    observe(software::happening::Opened{});
    return &context->context;
  });
}

int ibv_close_device(ibv_context* context) {
  return system_call("ibv_close_device", [&] {
    unwatch_device(Context::of(required(context)));
    const auto last = std::move(Context::of(*context).self);
  });
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return status_call("ibv_query_device", [&] { required(attributes) = adapter_of(context).attributes(); });
}

int ibv_query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) {
  return status_call("ibv_query_port_speed", [&] {
    port_of(context, port);
    required(speed) = 1000;  // In units of 100 Mbit/s.
  });
}

// These two give zeros for an empty entry.
int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  return system_call("ibv_query_gid", [&] {
    required(gid) = gid_entry(port_of(context, port), index).value_or(ibv_gid_entry()).gid;
  });
}

int ibv_query_gid_type(ibv_context* context, std::uint8_t port, unsigned index, int* type) {
  return system_call("ibv_query_gid_type", [&] {
    const ibv_gid_entry entry = gid_entry(port_of(context, port), index).value_or(ibv_gid_entry());
    required(type) = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;  // As sysfs, it has only two.
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* entry,
                      std::uint32_t flags, std::size_t size) {
  return status_call("ibv_query_gid_ex", [&] {
    check_entry_format(size, flags);
    const std::optional<ibv_gid_entry> found = gid_entry(port_of(context, port), index);
    if (!found) {
      decline(ENODATA, "entry {} of the GID table is empty", index);
    }
    copy_out(entry, size, *found);
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t room,
                             std::uint32_t flags, std::size_t size) {
  ssize_t count = 0;
  const int failure = status_call("ibv_query_gid_table", [&] {
    check_entry_format(size, flags);
    const AdapterPort& port = port_of(context, port_number);
    if (room < port.gids().size()) {
      decline(EINVAL, "max_entries is {}, and there are {} GIDs", room, port.gids().size());
    }
    for (auto* to = reinterpret_cast<std::byte*>(entries); count < std::ssize(port.gids()); to += size) {
      copy_out(to, size, gid_entry(port, count++).value());
    }
  });
  return failure != 0 ? -failure : count;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port, int index, __be16* key) {
  return system_call("ibv_query_pkey", [&] {
    check_index("P_Key", index, port_of(context, port).attributes().pkey_tbl_len);
    required(key) = default_partition_key;
  });
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port, __be16 key) {
  return system_call("ibv_get_pkey_index", [&] {
    if (port_of(context, port).attributes().pkey_tbl_len == 0 || key != default_partition_key) {
      decline(EINVAL, "the port does not have that P_Key");
    }
  });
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
  } else if (event->event_type != IBV_EVENT_PORT_ERR && event->event_type != IBV_EVENT_PORT_ACTIVE &&
             event->event_type != IBV_EVENT_DEVICE_FATAL) {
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
