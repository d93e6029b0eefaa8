#include "dropin/adapter.hpp"

#include <bit>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/immortal.hpp"
#include "dropin/boundary.hpp"
#include "provider/software/instruments/instruments.hpp"

namespace verbena::dropin {
namespace {

struct Adapters {
  Adapters() {
    const char* const text =
        std::getenv(settings::devices_variable);  // NOLINT(concurrency-mt-unsafe): read once.
    settings = settings::parse_devices(text != nullptr ? text : "");
    all.resize(settings.size());
    for (std::size_t index = 0; Adapter & adapter : all) {
      adapter.index = index;
      adapter.settings = &settings[index++];
      ibv_device& native = adapter.native;
      const std::string& name = adapter.settings->name;
      native.node_type = adapter.is_iwarp() ? IBV_NODE_RNIC : IBV_NODE_CA;
      native.transport_type = adapter.is_iwarp() ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
      name.copy(native.name, sizeof native.name - 1);
      name.copy(native.dev_name, sizeof native.dev_name - 1);
      ("/sys/class/infiniband_verbs/" + name).copy(native.dev_path, sizeof native.dev_path - 1);
      ("/sys/class/infiniband/" + name).copy(native.ibdev_path, sizeof native.ibdev_path - 1);
    }
  }

  std::vector<settings::Adapter> settings;
  std::vector<Adapter> all;
};

struct Devices {
  Devices() {
    base::set_descriptors_aside();
    const software::Network network = software::Network::from_environment();
    for (const Adapter& adapter : Adapter::all()) {
      all.push_back(software::Device::create(
          {.name = adapter.settings->name, .network = network, .is_addressed = !adapter.is_iwarp()},
          software::instruments()));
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

ibv_mtu Adapter::mtu() const noexcept {
  return static_cast<ibv_mtu>(IBV_MTU_256 + std::countr_zero(limits().mtu / 256));
}

software::Gid Adapter::gid() const { return device().network().host.gid(); }

std::uint16_t Adapter::lid() const { return device().network().host.lid(); }

software::DatagramPath Adapter::path_of(const ibv_ah_attr& attributes) const {
  software::DatagramPath path{.envelope = {.source_lid = lid(), .service_level = attributes.sl}};
  if (const ibv_global_route& route = attributes.grh; attributes.is_global != 0) {
    if (route.sgid_index != 0) {
      refuse(EINVAL, "grh.sgid_index is {}, and the port has only GID 0", route.sgid_index);
    }
    path.envelope.is_global = true;
    path.envelope.hop_limit = route.hop_limit;
    path.envelope.traffic_class = route.traffic_class;
    path.envelope.flow_label = route.flow_label;
    path.envelope.source_gid = gid();
    path.envelope.destination_gid = std::bit_cast<software::Gid>(route.dgid);
    path.host = software::Host::from_gid(path.envelope.destination_gid);
  }
  if (!path.host) {
    path.host = device().network().host.neighbour(attributes.dlid);
  }
  return path;
}

ibv_ah_attr Adapter::attributes_for(const software::Host& host) const {
  ibv_ah_attr attributes{};
  attributes.dlid = host.lid();
  attributes.port_num = port_number;
  attributes.is_global = device().network().host.neighbour(host.lid()) != host ? 1 : 0;
  attributes.grh.dgid = std::bit_cast<ibv_gid>(host.gid());
  attributes.grh.hop_limit = 0xff;
  return attributes;
}

}  // namespace verbena::dropin
