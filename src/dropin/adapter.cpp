#include "dropin/adapter.hpp"

#include <cstdlib>
#include <deque>

#include "base/descriptor.hpp"
#include "base/immortal.hpp"
#include "dropin/boundary.hpp"
#include "dropin/device_events.hpp"
#include "provider/software/instruments/instruments.hpp"
#include "settings/faults.hpp"
#include "verbena/base/version.hpp"

namespace verbena::dropin {
namespace {

unsigned opcodes_of(const Adapter& adapter) noexcept {
  constexpr unsigned everywhere = 1U << IBV_WR_RDMA_WRITE | 1U << IBV_WR_SEND | 1U << IBV_WR_RDMA_READ;
  constexpr unsigned immediates = 1U << IBV_WR_RDMA_WRITE_WITH_IMM | 1U << IBV_WR_SEND_WITH_IMM;
  constexpr unsigned atomics = 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD;
  return everywhere | (adapter.is_iwarp() ? 0 : immediates) |
         (adapter.limits().atomic_cap == IBV_ATOMIC_NONE ? 0 : atomics);
}

struct Adapters {
  Adapters() {
    const char* const text =
        std::getenv(settings::devices_variable);  // NOLINT(concurrency-mt-unsafe): read once.
    settings = settings::parse_devices(text != nullptr ? text : "");
    all.resize(settings.size());
    for (std::size_t index = 0; Adapter & adapter : all) {
      adapter.index = index;
      adapter.settings = &settings[index++];
      adapter.opcodes = opcodes_of(adapter);
      ibv_device& native = adapter.native;
      const std::string& name = adapter.settings->name;
      native.node_type = adapter.is_iwarp() ? IBV_NODE_RNIC : IBV_NODE_CA;
      native.transport_type = adapter.is_iwarp() ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
      name.copy(native.name, sizeof native.name - 1);
      const std::string node = fmt::format("uverbs{}", adapter.index);
      node.copy(native.dev_name, sizeof native.dev_name - 1);
      ("/sys/class/infiniband_verbs/" + node).copy(native.dev_path, sizeof native.dev_path - 1);
      ("/sys/class/infiniband/" + name).copy(native.ibdev_path, sizeof native.ibdev_path - 1);
    }
  }

  std::vector<settings::Adapter> settings;
  std::vector<Adapter> all;
};

struct Ports {
  Ports() {
    const software::Network network = software::Network::from_environment();
    const std::vector<base::InterfaceAddress> addresses = base::interface_addresses();
    for (const Adapter& adapter : Adapter::all()) {
      all.emplace_back(*adapter.settings, adapter.index, network, addresses);
    }
    for (AdapterPort& port : all) {
      for (const AdapterPort& other : all) {
        port.meet(other);
      }
    }
  }

  std::deque<AdapterPort> all;
};

struct Devices {
  Devices() {
    base::set_descriptors_aside();
    for (const Adapter& adapter : Adapter::all()) {
      all.push_back(software::Device::create(
          {.name = adapter.settings->name,
           .network = adapter.port().network(),
           .is_addressed = !adapter.is_iwarp(),
           .on_event = [&adapter](software::DeviceEvent event) { report_device_event(adapter, event); }},
          software::instruments()));
      adapter.port().attach(*all.back());
    }
  }

  std::vector<std::shared_ptr<software::Device>> all;
};

}  // namespace

std::span<Adapter> Adapter::all() { return base::immortal<Adapters>().all; }

Adapter& Adapter::of(const ibv_device* native) {
  for (Adapter& adapter : all()) {
    if (&adapter.native == native) {
      return adapter;
    }
  }
  refuse(ENODEV, "that device is not from ibv_get_device_list()");
}

software::Device& Adapter::device() const { return *base::per_process<Devices>().all[index]; }

AdapterPort& Adapter::port() const { return base::per_process<Ports>().all[index]; }

void Adapter::start_faults() {
  if (std::getenv(settings::faults_variable) != nullptr) {  // NOLINT(concurrency-mt-unsafe): only read.
    base::per_process<Devices>();
  }
}

// Those that are tied to no interface stand in for each other, as the routes of a host with two cables do.
const Adapter* Adapter::serving(const SocketAddress& address) {
  const Adapter* untied = nullptr;
  for (const Adapter& adapter : all()) {
    if (adapter.settings->interface.empty()) {
      const bool is_better = untied == nullptr || (!untied->port().is_active() && adapter.port().is_active());
      untied = is_better ? &adapter : untied;
    } else if (adapter.port().has_address(address)) {
      return &adapter;
    }
  }
  // The kernel too gives the loopback addresses to its first device.
  return untied == nullptr && address.is_loopback() ? &all().front() : untied;
}

ibv_device_attr Adapter::attributes() const {
  ibv_device_attr attributes{};
  version().copy(attributes.fw_ver, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = port().guid();
  attributes.max_mr_size = limits().max_mr_size;
  attributes.page_size_cap = ~std::uint64_t{0xfff};
  attributes.vendor_id = 0x767262;  // "vrb". A real vendor's would make programs take that vendor's paths.
  attributes.vendor_part_id = attributes.hw_ver = 1;
  attributes.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                                (is_iwarp() ? 0 : IBV_DEVICE_RC_RNR_NAK_GEN) | IBV_DEVICE_MEM_WINDOW |
                                IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
  attributes.atomic_cap = static_cast<ibv_atomic_cap>(limits().atomic_cap);
#define VERBENA_LIMIT(name) attributes.name = static_cast<int>(limits().name)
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
  attributes.max_pkeys = port().attributes().pkey_tbl_len;
  attributes.local_ca_ack_delay = is_iwarp() ? 0 : 15;
  attributes.phys_port_cnt = 1;
  return attributes;
}

}  // namespace verbena::dropin
