// The names and formats are those of the kernel's Documentation/ABI/stable/sysfs-class-infiniband.

#include "dropin/sysfs/tree.hpp"

#include <fmt/ranges.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "base/bytes.hpp"
#include "dropin/adapter.hpp"
#include "dropin/counters.hpp"

namespace verbena::dropin::sysfs {
namespace {

constexpr unsigned verbs_major = 231;
constexpr unsigned first_verbs_minor = 192;

/// In groups of four digits, as in `fe80:0000:...`.
template <typename Address>
std::string in_groups(const Address& address) {
  auto groups = std::bit_cast<std::array<std::uint16_t, sizeof address / 2>>(address);
  std::ranges::transform(groups, groups.begin(), base::reorder<std::endian::big, std::uint16_t>);
  return fmt::format("{:04x}", fmt::join(groups, ":"));
}

/// A bit for each processor, in words of 32.
std::string mask_of(unsigned processors) {
  std::string mask = fmt::format("{:x}", (std::uint64_t{2} << ((processors - 1) % 32)) - 1);
  for (unsigned words = (processors - 1) / 32; words > 0; --words) {
    mask += ",ffffffff";
  }
  return mask;
}

class Tree {
 public:
  Tree() {
    Adapter::start_faults();
    add("/sys/class/infiniband", S_IFDIR | 0755);
    add_file("/sys/class/infiniband_verbs/abi_version", "6");
    add("/dev/infiniband/rdma_cm", S_IFCHR | 0666).device = makedev(10, 260);
    for (const Adapter& adapter : Adapter::all()) {
      const std::size_t earlier = nodes_.size();
      const std::string function =
          fmt::format("/devices/pci{0}00/{0}{1:02x}:00.0", pci_domain, adapter.index + 1);
      add_pci_function("/sys" + function, adapter);
      add_adapter(add_to_class(function, "infiniband", adapter.native.name), adapter);
      add_verbs_node(add_to_class(function, "infiniband_verbs", adapter.native.dev_name), adapter);
      for (auto& [path, node] : nodes_) {
        // The domain's directory is made for the first adapter, but has the others too.
        const bool is_own = node.number > earlier && !("/sys" + function).starts_with(path + '/');
        node.port = is_own ? &adapter.port() : node.port;
      }
    }
  }

  [[nodiscard]] const Node* find(std::string_view path) const {
    const auto found = nodes_.find(path);
    return found != nodes_.end() ? &found->second : nullptr;
  }

 private:
  /// With the directories above it.
  Node& add(const std::string& path, mode_t mode) {
    const auto [entry, is_new] =
        nodes_.try_emplace(path, Node{.path = path, .mode = mode, .number = nodes_.size() + 1});
    if (const std::string parent = path.substr(0, path.rfind('/')); is_new && !is_on_the_way(parent)) {
      add(parent, S_IFDIR | 0755).children.push_back(&entry->second);
    }
    return entry->second;
  }
  void add_link(const std::string& path, std::string target) {
    add(path, S_IFLNK | 0777).target = std::move(target);
  }
  void add_live_file(const std::string& path, Node::Read read) {
    add(path, S_IFREG | 0444).read = std::move(read);
  }
  void add_file(const std::string& path, std::optional<std::string> text) {
    add_live_file(path, [text = std::move(text)] { return text; });
  }

  /// Returns the directory of the class's new member.
  std::string add_to_class(const std::string& function, std::string_view kind, std::string_view name) {
    const std::string member = fmt::format("{}/{}/{}", function, kind, name);
    add_link(fmt::format("/sys/class/{}/{}", kind, name), "../.." + member);
    add_link("/sys" + member + "/device", "../../.." + function.substr(function.rfind('/')));
    add_link("/sys" + member + "/subsystem", fmt::format("../../../../../class/{}", kind));
    return "/sys" + member;
  }

  // Programs work out from these how near a device is, and how fast.
  void add_pci_function(const std::string& at, const Adapter& adapter) {
    const ibv_device_attr attributes = adapter.attributes();
    const unsigned vendor = attributes.vendor_id & 0xffffU;
    const auto processors = static_cast<unsigned>(std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L));
    add_file(at + "/class", adapter.port().lid() != 0 ? "0x020700" : "0x020000");
    for (const char* prefix : {"/", "/subsystem_"}) {
      add_file(at + prefix + "vendor", fmt::format("{:#06x}", vendor));
      add_file(at + prefix + "device", fmt::format("{:#06x}", attributes.vendor_part_id));
    }
    for (const char* prefix : {"/current_", "/max_"}) {
      add_file(at + prefix + "link_speed", "16.0 GT/s PCIe");
      add_file(at + prefix + "link_width", "16");
    }
    add_file(at + "/numa_node", "0");
    add_file(at + "/local_cpus", mask_of(processors));
    add_file(at + "/local_cpulist", processors == 1 ? "0" : fmt::format("0-{}", processors - 1));
    add_file(at + "/uevent", fmt::format("DRIVER=verbena\nPCI_ID={:04X}:{:04X}\nPCI_SLOT_NAME={}", vendor,
                                         attributes.vendor_part_id, at.substr(at.rfind('/') + 1)));

    const std::string& interface = adapter.port().interface();
    const std::string net = at + "/net/" + interface;
    add_file(net + "/dev_id", "0x0");
    add_file(net + "/dev_port", "0");
    add_file(net + "/ifindex", std::to_string(adapter.port().interface_index()));
    for (const char* name : {"address", "mtu", "operstate"}) {
      add_link(fmt::format("{}/{}", net, name), fmt::format("/sys/class/net/{}/{}", interface, name));
    }
  }

  void add_adapter(const std::string& at, const Adapter& adapter) {
    const ibv_device_attr attributes = adapter.attributes();
    add_file(at + "/node_type", adapter.is_iwarp() ? "4: RNIC" : "1: CA");
    add_file(at + "/node_guid", in_groups(attributes.node_guid));
    add_file(at + "/sys_image_guid", in_groups(attributes.sys_image_guid));
    add_file(at + "/node_desc", "verbena software device");
    add_file(at + "/fw_ver", attributes.fw_ver);
    add_file(at + "/hca_type", "verbena");
    add_file(at + "/board_id", "verbena");
    add_file(at + "/hw_rev", fmt::format("{:x}", attributes.hw_ver));
    add_file(at + "/uevent", "NAME=" + adapter.settings->name);
    const std::string port = fmt::format("{}/ports/{}", at, port_number);
    add_port(port, adapter.port());
    add_gids(port, adapter.port());
    add_counters(port + "/counters/", adapter);
  }

  void add_port(const std::string& at, const AdapterPort& port) {
    add_live_file(at + "/state", [&port] {
      constexpr std::array names{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
      const auto state = static_cast<unsigned>(port.attributes().state);
      return fmt::format("{}: {}", state, names.at(state));
    });
    add_live_file(at + "/phys_state", [&port] {
      constexpr std::array names{"", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"};
      const unsigned state = port.attributes().phys_state;
      return fmt::format("{}: {}", state, names.at(state));
    });
    const ibv_port_attr attributes = port.attributes();
    add_file(at + "/lid", fmt::format("{:#x}", attributes.lid));
    add_file(at + "/lid_mask_count", std::to_string(attributes.lmc));
    add_file(at + "/sm_lid", fmt::format("{:#x}", attributes.sm_lid));
    add_file(at + "/sm_sl", std::to_string(attributes.sm_sl));
    add_file(at + "/cap_mask", fmt::format("{:#010x}", attributes.port_cap_flags));
    add_file(at + "/rate", "100 Gb/sec (4X EDR)");
    add_file(at + "/link_layer",
             attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
    if (attributes.pkey_tbl_len != 0) {
      add_file(at + "/pkeys/0", fmt::format("{:#06x}", default_partition_key));
    }
  }

  // The kernel names no interface for an InfiniBand GID. We do, since programs find an address through it.
  void add_gids(const std::string& at, const AdapterPort& port) {
    for (std::size_t index = 0; std::cmp_less(index, port.attributes().gid_tbl_len); ++index) {
      std::optional<std::string> type;
      std::optional<std::string> interface;
      software::Gid gid{};
      if (index < port.gids().size()) {
        gid = port.gids()[index].gid;
        type = port.gids()[index].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
        interface = port.interface();
      }
      add_file(fmt::format("{}/gids/{}", at, index), in_groups(gid));
      add_file(fmt::format("{}/gid_attrs/types/{}", at, index), type);
      add_file(fmt::format("{}/gid_attrs/ndevs/{}", at, index), interface);
    }
  }

  void add_counters(const std::string& at, const Adapter& adapter) {
    for (const auto& [name, flow] : {std::pair{"port_xmit", &Traffic::out}, {"port_rcv", &Traffic::in}}) {
      constexpr std::uint64_t word = 4;
      add_live_file(at + name + "_data", [&adapter, way = flow] {
        return std::to_string((traffic_of(adapter).*way).bytes / word);
      });
      add_live_file(at + name + "_packets",
                    [&adapter, way = flow] { return std::to_string((traffic_of(adapter).*way).packets); });
    }
    add_live_file(at + "link_downed", [&adapter] { return std::to_string(adapter.port().times_down); });
    // These count what befalls a cable or a switch.
    for (const char* name :
         {"symbol_error", "port_rcv_errors", "port_rcv_remote_physical_errors",
          "port_rcv_switch_relay_errors", "link_error_recovery", "port_xmit_constraint_errors",
          "port_rcv_constraint_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors",
          "port_xmit_discards", "VL15_dropped", "port_xmit_wait"}) {
      add_file(at + name, "0");
    }
  }

  void add_verbs_node(const std::string& at, const Adapter& adapter) {
    const unsigned number = first_verbs_minor + static_cast<unsigned>(adapter.index);
    const std::string name = fmt::format("infiniband/{}", std::string_view(adapter.native.dev_name));
    add_file(at + "/ibdev", adapter.settings->name);
    add_file(at + "/abi_version", "1");
    add_file(at + "/dev", fmt::format("{}:{}", verbs_major, number));
    add_file(at + "/uevent",
             fmt::format("MAJOR={}\nMINOR={}\nDEVNAME={}\nDEVMODE=0666", verbs_major, number, name));
    add("/dev/" + name, S_IFCHR | 0666).device = makedev(verbs_major, number);
  }

  std::map<std::string, Node, std::less<>> nodes_;
};

}  // namespace

bool Node::is_gone() const noexcept { return port != nullptr && port->is_removed(); }

struct stat Node::status() const noexcept {
  constexpr off_t page = 4096;
  struct stat status{};
  status.st_dev = makedev(0, 0xfffff);  // The last of the numbers for file systems with no disk.
  status.st_ino = number;
  status.st_mode = mode;
  status.st_nlink = 1;  // For a directory, this says that its subdirectories are not counted.
  status.st_rdev = device;
  status.st_size = S_ISREG(mode) ? page : 0;
  status.st_blksize = page;
  status.st_blocks = status.st_size / S_BLKSIZE;  // Or `cp` takes the rest of the page for a hole.
  return status;
}

bool is_claimed(std::string_view directory, std::string_view name) noexcept {
  return (directory == "/sys/class" && name.starts_with("infiniband")) ||
         (directory == "/dev" && name == "infiniband") ||
         (directory == "/sys/devices" && name.starts_with("pci") && name.substr(3).starts_with(pci_domain));
}

bool is_on_the_way(std::string_view directory) noexcept {
  return directory.empty() || directory == "/dev" || directory == "/sys" || directory == "/sys/class" ||
         directory == "/sys/devices";
}

const Node* find(std::string_view path) { return base::per_process<Tree>().find(path); }

}  // namespace verbena::dropin::sysfs
