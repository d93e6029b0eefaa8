#include "dropin/port.hpp"

#include <net/if.h>

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/bytes.hpp"
#include "dropin/boundary.hpp"
#include "provider/queues.hpp"

namespace verbena::dropin {
namespace {

using software::Gid;
using software::Host;

constexpr std::size_t roce_gid_table_size = 64;
/// A LID holds the rest of an IPv4 address.
constexpr unsigned prefix_of_lids = 18;

bool is_link_local(const Gid& gid) noexcept { return gid[0] == 0xfe && (gid[1] & 0xc0U) == 0x80; }

std::uint32_t ipv4_of(const Host& host) noexcept {
  return base::load<std::uint32_t>(reinterpret_cast<const std::byte*>(&host.address[12]));
}

/// What mlx5 reports in the `sl` of a datagram's completion on RoCE. UCX needs it to read the routing header.
std::uint8_t packet_type_of(const software::Envelope& envelope) noexcept {
  constexpr std::uint8_t udp_over_ipv6 = 0x9;
  constexpr std::uint8_t udp_over_ipv4 = 0xa;
  if (!envelope.is_over_udp) {
    return 0;
  }
  return Host{envelope.source_gid}.is_ipv4() && Host{envelope.destination_gid}.is_ipv4() ? udp_over_ipv4
                                                                                         : udp_over_ipv6;
}

/// An address may have a label, as in `eth0:1`.
std::string interface_of(const base::InterfaceAddress& entry) {
  return entry.interface.substr(0, entry.interface.find(':'));
}

}  // namespace

AdapterPort::AdapterPort(const settings::Adapter& settings, std::size_t index,
                         const software::Network& network, std::span<const base::InterfaceAddress> addresses)
    : settings_(settings), network_(network), interface_(settings.interface) {
  const auto is_host = [this](const auto& entry) { return Host::of(entry.address) == network_.host; };
  if (interface_.empty()) {
    const auto found = std::ranges::find_if(addresses, is_host);
    interface_ = found != addresses.end() ? interface_of(*found) : "lo";
  }
  interface_index_ = base::uncancelled(::if_nametoindex, interface_.c_str());
  for (const base::InterfaceAddress& entry : addresses) {
    const Host host = Host::of(entry.address);
    if (interface_of(entry) == interface_) {
      addresses_.push_back(host);
    }
    if (is_link_local(host.address)) {
      link_local_.push_back(host.address);
    } else if (host.is_ipv4() && !entry.is_loopback && !network.is_open()) {
      local_hosts_.push_back(host);
    }
  }
  if (const auto first = std::ranges::find_if(addresses_, &Host::is_ipv4);
      !settings.interface.empty() && first != addresses_.end() && !network.is_confined()) {
    network_.host = *first;
  }
  if (const auto found = std::ranges::find_if(addresses, is_host);
      found != addresses.end() && !found->is_loopback) {
    prefix_length_ = found->prefix_length;
  }
  fill_gid_table(index);
}

// As the kernel does for an adapter that has both versions of RoCE: the port's own GID, and then the
// interface's addresses, each once for each version.
void AdapterPort::fill_gid_table(std::size_t index) {
  const Gid own = network_.host.gid(static_cast<std::uint8_t>(index));
  if (!is_roce()) {
    gids_.push_back({.gid = own, .type = IBV_GID_TYPE_IB});
    return;
  }
  const auto add = [this](const Gid& gid) {
    if (gids_.size() < roce_gid_table_size) {
      gids_.push_back({.gid = gid, .type = IBV_GID_TYPE_ROCE_V1});
      gids_.push_back({.gid = gid, .type = IBV_GID_TYPE_ROCE_V2});
    }
  };
  add(own);
  for (const Host& host : network_.is_confined() ? std::vector{network_.host} : addresses_) {
    add(host.address);
  }
}

bool AdapterPort::is_active() const noexcept {
  const software::DeviceCore* const device = device_;
  return device == nullptr || device->is_working();
}

bool AdapterPort::is_removed() const noexcept {
  const software::DeviceCore* const device = device_;
  return device != nullptr && device->is_removed;
}

ibv_port_attr AdapterPort::attributes() const noexcept {
  const std::uint8_t no_link = is_infiniband() ? 2 : 3;  // Polling and disabled, as mlx5 has them.
  constexpr std::uint8_t link_up = 5;
  ibv_port_attr attributes{};
  attributes.state = is_active() ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attributes.phys_state = attributes.state == IBV_PORT_DOWN ? no_link : link_up;
  attributes.max_mtu = attributes.active_mtu = mtu();
  attributes.max_msg_sz = provider::max_message_size;
  attributes.gid_tbl_len = is_roce() ? int{roce_gid_table_size} : 1;
  attributes.port_cap_flags = IBV_PORT_CM_SUP | (is_roce() ? IBV_PORT_IP_BASED_GIDS : 0);
  attributes.pkey_tbl_len = attributes.max_vl_num = is_infiniband() || is_roce() ? 1 : 0;
  attributes.lid = attributes.sm_lid = lid();
  attributes.subnet_timeout = is_infiniband() ? 18 : 0;
  attributes.active_width = 2;   // Four lanes,
  attributes.active_speed = 32;  // of 25 Gbit/s.
  attributes.link_layer = is_infiniband() ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  return attributes;
}

bool AdapterPort::has_address(const SocketAddress& address) const {
  return std::ranges::count(addresses_, Host::of(address)) != 0;
}

__be64 AdapterPort::guid() const noexcept {
  return std::bit_cast<ibv_gid>(gids_.front().gid).global.interface_id;
}

std::uint16_t AdapterPort::lid() const noexcept { return is_infiniband() ? network_.host.lid() : 0; }

ibv_mtu AdapterPort::mtu() const noexcept {
  return static_cast<ibv_mtu>(IBV_MTU_256 + std::countr_zero(settings_.limits.mtu / 256));
}

std::uint8_t AdapterPort::index_for(const GidEntry& wanted) const noexcept {
  const auto likeness = [&](const GidEntry& entry) {
    return std::tuple(entry.type == wanted.type, entry.gid == wanted.gid,
                      Host{entry.gid}.is_ipv4() == Host{wanted.gid}.is_ipv4());
  };
  return static_cast<std::uint8_t>(std::ranges::max_element(gids_, {}, likeness) - gids_.begin());
}

std::optional<Host> AdapterPort::host_of(const Gid& gid) const {
  return std::ranges::count(link_local_, gid) != 0 ? network_.host : Host::from_gid(gid);
}

std::optional<Host> AdapterPort::host_of(std::uint16_t lid) const {
  const auto local = std::ranges::find(local_hosts_, lid, &Host::lid);
  return local != local_hosts_.end() && lid != network_.host.lid() ? *local : network_.host.neighbour(lid);
}

bool AdapterPort::is_lid_ambiguous(const Host& host) const {
  const Host neighbour = network_.host.neighbour(host.lid()).value_or(host);
  const auto shared_bits =
      static_cast<unsigned>(std::countl_zero(ipv4_of(neighbour) ^ ipv4_of(network_.host)));
  const bool hides_neighbour =
      neighbour != host && neighbour != network_.host && shared_bits >= prefix_length_;
  return network_.is_open() && (prefix_length_ < prefix_of_lids || hides_neighbour);
}

software::DatagramPath AdapterPort::path_of(const ibv_ah_attr& attributes) const {
  software::DatagramPath path{.envelope = {.source_lid = lid(), .service_level = attributes.sl}};
  if (const ibv_global_route& route = attributes.grh; attributes.is_global != 0) {
    if (route.sgid_index >= gids_.size()) {
      refuse(is_roce() && route.sgid_index < roce_gid_table_size ? ENODATA : EINVAL,
             "grh.sgid_index is {}, and the port's last GID is number {}", route.sgid_index,
             gids_.size() - 1);
    }
    path.envelope.is_global = true;
    path.envelope.is_over_udp = gids_[route.sgid_index].type == IBV_GID_TYPE_ROCE_V2;
    path.envelope.hop_limit = route.hop_limit;
    path.envelope.traffic_class = route.traffic_class;
    path.envelope.flow_label = route.flow_label;
    path.envelope.source_gid = gids_[route.sgid_index].gid;
    path.envelope.destination_gid = std::bit_cast<Gid>(route.dgid);
    path.envelope.service_level = is_roce() ? packet_type_of(path.envelope) : attributes.sl;
    path.host = host_of(path.envelope.destination_gid);
  } else if (is_roce()) {
    refuse(EINVAL, "on RoCE an address needs a routing header: set is_global, grh.dgid and grh.sgid_index");
  }
  if (!path.host && is_infiniband()) {
    path.host = host_of(attributes.dlid);
    if (path.host && is_lid_ambiguous(*path.host) && !has_warned_of_lids_.exchange(true)) {
      base::log(LogLevel::warning,
                "the LID {:#x} is taken to mean {}, but another host of the /{} on {} may have it too; "
                "have the program use GID index 0",
                attributes.dlid, path.host->to_string(), prefix_length_, interface_);
    }
  }
  return path;
}

ibv_ah_attr AdapterPort::attributes_for(const Host& host, const Host& source) const {
  ibv_ah_attr attributes{};
  attributes.port_num = port_number;
  attributes.dlid = is_infiniband() ? host.lid() : 0;
  attributes.is_global = !is_infiniband() || host_of(host.lid()) != host || is_lid_ambiguous(host) ? 1 : 0;
  attributes.grh.dgid = std::bit_cast<ibv_gid>(is_roce() ? host.address : host.gid());
  attributes.grh.sgid_index = index_for({.gid = source.address, .type = IBV_GID_TYPE_ROCE_V2});
  attributes.grh.hop_limit = 0xff;
  return attributes;
}

std::string AdapterPort::doubt_about(const ibv_ah_attr& attributes) const {
  const Gid gid = std::bit_cast<Gid>(attributes.grh.dgid);
  if (attributes.is_global != 0 && host_of(gid)) {
    return "";
  }
  if (!is_infiniband()) {
    return fmt::format("its GID, {}, {}", Host{gid}.to_string(),
                       is_link_local(gid) ? "is link-local and of another host; use a GID index from 0 to 3"
                                          : "is not that of a verbena device");
  }
  const std::optional<Host> host = host_of(attributes.dlid);
  if (!host) {
    return fmt::format("neither the LID {:#x} nor a GID of its address is that of a verbena device",
                       attributes.dlid);
  }
  return fmt::format(
      "the LID {:#x} was taken to mean {}; if the peer is on a host outside that /{}, it needs "
      "--network and a GID",
      attributes.dlid, host->to_string(), prefix_of_lids);
}

}  // namespace verbena::dropin
