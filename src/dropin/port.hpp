#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/socket.hpp"
#include "provider/software/datagram/router.hpp"
#include "settings/devices.hpp"

namespace verbena::dropin {

inline constexpr std::uint8_t port_number = 1;
inline constexpr std::uint16_t default_partition_key = 0xffff;

/// The one port of an adapter: its state, its network interface and its addresses. The queries of the verbs,
/// the connection manager and sysfs all read them here. It sees the interfaces as they were when the process
/// first asked. Thread-safe.
class AdapterPort {
 public:
  struct GidEntry {
    software::Gid gid;
    ibv_gid_type type;
  };

  /// `index` is the adapter's.
  AdapterPort(const settings::Adapter& settings, std::size_t index, const software::Network& network,
              std::span<const base::InterfaceAddress> addresses);

  [[nodiscard]] ibv_port_attr attributes() const noexcept;
  [[nodiscard]] const software::Network& network() const noexcept { return network_; }
  [[nodiscard]] const std::string& interface() const noexcept { return interface_; }
  [[nodiscard]] unsigned interface_index() const noexcept { return interface_index_; }
  [[nodiscard]] bool has_address(const SocketAddress& address) const;

  [[nodiscard]] __be64 guid() const noexcept;
  /// 0 on Ethernet.
  [[nodiscard]] std::uint16_t lid() const noexcept;
  [[nodiscard]] ibv_mtu mtu() const noexcept;
  /// The entries that are in use. The rest of the table is empty.
  [[nodiscard]] std::span<const GidEntry> gids() const noexcept { return gids_; }
  /// The entry that is most like `wanted`.
  [[nodiscard]] std::uint8_t index_for(const GidEntry& wanted) const noexcept;

  /// Checks `attributes`, and says where they lead.
  [[nodiscard]] software::DatagramPath path_of(const ibv_ah_attr& attributes) const;
  /// The attributes that lead from `source`, as far as the port has that address, to `host`.
  [[nodiscard]] ibv_ah_attr attributes_for(const software::Host& host, const software::Host& source) const;
  /// What to add to the line for a peer that `attributes` have not led to. It may be empty.
  [[nodiscard]] std::string doubt_about(const ibv_ah_attr& attributes) const;
  /// Tells the port of one on the same host, which its LID is to lead to. It is for the start.
  void meet(const AdapterPort& other) { local_hosts_.push_back(other.network_.host); }

  /// From now on its state is that of `device`.
  void attach(const software::DeviceCore& device) noexcept { device_ = &device; }
  [[nodiscard]] bool is_active() const noexcept;
  [[nodiscard]] bool is_removed() const noexcept;

  std::atomic<std::uint32_t> times_down = 0;

 private:
  [[nodiscard]] bool is_infiniband() const noexcept { return settings_.kind == settings::Adapter::Kind::ib; }
  [[nodiscard]] bool is_roce() const noexcept { return settings_.kind == settings::Adapter::Kind::roce; }
  void fill_gid_table(std::size_t index);
  [[nodiscard]] std::optional<software::Host> host_of(const software::Gid& gid) const;
  [[nodiscard]] std::optional<software::Host> host_of(std::uint16_t lid) const;
  /// Whether another host of the interface's subnet may have the LID that is taken for `host`.
  [[nodiscard]] bool is_lid_ambiguous(const software::Host& host) const;

  const settings::Adapter& settings_;
  software::Network network_;
  std::string interface_;
  unsigned interface_index_ = 0;
  unsigned prefix_length_ = 32;              // Of the subnet of the network's host.
  std::vector<software::Host> addresses_;    // The interface's.
  std::vector<software::Host> local_hosts_;  // Those that a LID is known to find on this host.
  std::vector<software::Gid> link_local_;    // Of all this host's interfaces.
  std::vector<GidEntry> gids_;
  std::atomic<const software::DeviceCore*> device_ = nullptr;
  mutable std::atomic<bool> has_warned_of_lids_ = false;
};

}  // namespace verbena::dropin
