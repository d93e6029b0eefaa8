#include <fmt/format.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "command.hpp"
#include "console.hpp"
#include "inventory.hpp"
#include "json.hpp"
#include "verbena/base/version.hpp"
#include "verbena/cm/connection_event.hpp"
#include "verbena/verbs/protection_domain.hpp"

namespace verbena::cli {
namespace {

std::string cause_and_remedy(const Error& error) {
  return error.cause() + (error.remedy().empty() ? "" : "; " + error.remedy());
}

// An adapter pins what it registers. Trying is the only way to know whether the memlock limit applies.
std::optional<std::string> warning_for(const Device& device) {
  constexpr std::size_t modest_mebibytes = 64;
  try {
    if (device.kind() != DeviceKind::software) {
      static_cast<void>(ProtectionDomain(device).allocate(modest_mebibytes << 20U));
    }
    return std::nullopt;
  } catch (const Error& error) {
    return fmt::format("cannot register {} MiB: {}", modest_mebibytes, cause_and_remedy(error));
  }
}

std::optional<Error> why_no_adapter_reaches(const Address& peer) {
  constexpr std::chrono::seconds patience{5};
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = Transport::hardware});
  id.resolve_address(peer, patience);
  return events.get_event(forever).value().error;
}

Inventory::DeviceEntry describe_device(const Device& device) {
  const Capabilities& capabilities = device.capabilities();
  const DeviceLimits& limits = device.limits();
  return {.name = device.name(),
          .kind = device.kind(),
          .ports = device.ports(),
          .capabilities = {{"atomics", capabilities.atomics},
                           {"immediate_data", capabilities.immediate_data},
                           {"receiver_not_ready_retry", capabilities.receiver_not_ready_retry},
                           {"iwarp_framing", capabilities.iwarp_framing},
                           {"read_needs_remote_write", capabilities.read_needs_remote_write},
                           {"confirms_delivery", capabilities.confirms_delivery},
                           {"direct_write", capabilities.direct_write},
                           {"pins_memory", capabilities.pins_memory}},
          .limits = {{"max_region_size", limits.max_region_size},
                     {"max_message_size", limits.max_message_size},
                     {"max_regions", limits.max_regions},
                     {"max_queue_pairs", limits.max_queue_pairs},
                     {"max_requests", limits.max_requests},
                     {"max_elements", limits.max_elements},
                     {"max_read_elements", limits.max_read_elements},
                     {"max_completions", limits.max_completions},
                     {"max_shared_receives", limits.max_shared_receives},
                     {"max_initiator_depth", limits.max_initiator_depth},
                     {"max_responder_resources", limits.max_responder_resources},
                     {"completion_vectors", limits.completion_vectors}},
          .warning = warning_for(device)};
}

// A child tries it on its parent, which Yama treats as it does two unrelated processes.
std::optional<std::string> why_no_cross_memory() {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) {
    char byte = 0;
    const iovec range{.iov_base = &byte, .iov_len = 1};
    ::_exit(::process_vm_readv(parent, &range, 1, &range, 1, 0) == 1 &&
                    ::process_vm_writev(parent, &range, 1, &range, 1, 0) == 1
                ? 0
                : errno);
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) {
    throw std::system_error(errno, std::generic_category(), "try to reach another process's memory");
  }
  if (status == 0) {
    return std::nullopt;
  }
  return fmt::format(
      "the kernel refuses process_vm_readv ({}), because of kernel.yama.ptrace_scope or a sandbox",
      WIFEXITED(status) ? std::generic_category().message(WEXITSTATUS(status)) : "it ends the caller");
}

Inventory take_inventory(TransportSet chosen, const std::optional<Address>& peer) {
  Inventory inventory;
  inventory.why_no_cross_memory = why_no_cross_memory();
  TransportSet usable;
  for (const Transport transport : {Transport::hardware, Transport::shm, Transport::tcp}) {
    std::optional<std::string> reason;
    if (const auto error = why_unavailable(transport)) {
      reason = cause_and_remedy(*error);
    } else if (!chosen.contains(transport)) {
      reason = "left out by --transport or VERBENA_TRANSPORT";
    } else {
      usable = usable | transport;
      if (const auto unreached =
              transport == Transport::hardware && peer ? why_no_adapter_reaches(*peer) : std::nullopt) {
        reason = cause_and_remedy(*unreached);
      }
    }
    inventory.transports.push_back({transport, reason});
  }
  if (!usable.empty()) {
    for (const Device& device : Device::list(usable)) {
      inventory.devices.push_back(describe_device(device));
    }
  }
  return inventory;
}

void print_device(const Inventory::DeviceEntry& device) {
  print_line(fmt::format("\nDevice {} ({})", device.name, to_string(device.kind)));
  if (device.warning) {
    print_line("  warning: " + *device.warning);
  }
  for (const PortInfo& port : device.ports) {
    print_line(fmt::format("  port {:<22}{}, {}{}", port.number, port.active ? "active" : "down",
                           port.link_layer, port.mtu == 0 ? "" : fmt::format(", MTU {}", port.mtu)));
  }
  for (const auto& [name, offered] : device.capabilities) {
    print_line(fmt::format("  {:<27}{}", name, offered ? "yes" : "no"));
  }
  for (const auto& [name, limit] : device.limits) {
    print_line(fmt::format("  {:<27}{}", name, limit));
  }
}

void print_inventory(const Inventory& inventory) {
  print_line(fmt::format("verbena {}\n\nTransports", version()));
  for (const auto& [transport, why_unusable] : inventory.transports) {
    print_line(fmt::format("  {:<10}{}", to_string(transport),
                           why_unusable ? "not usable: " + *why_unusable : "usable"));
  }
  print_line(inventory.why_no_cross_memory
                 ? "\nOver shm, reads and writes of ordinary memory wait for their target: " +
                       *inventory.why_no_cross_memory
                 : "\nOver shm, reads and writes need nothing of their target");
  for (const Inventory::DeviceEntry& device : inventory.devices) {
    print_device(device);
  }
}

class InfoCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.flag("--json", json_, "Print one JSON object");
    arguments.option("--to", "HOST", "Say whether hardware is usable for this peer",
                     [this](const auto& text) {
                       try {
                         peer_.emplace(text);
                       } catch (const Error&) {
                         peer_.emplace(text, 7471);  // The port plays no part, so it may be left out.
                       }
                     });
    arguments.footer("Example:\n  verbena info --json | jq .transports");
  }

  void run(const ConnectionOptions& connection) override {
    const Inventory inventory = take_inventory(connection.transports, peer_);
    if (json_) {
      print_line(to_json(inventory));
    } else {
      print_inventory(inventory);
    }
  }

 private:
  bool json_ = false;
  std::optional<Address> peer_;
};

}  // namespace

std::unique_ptr<Command> make_info_command() { return std::make_unique<InfoCommand>(); }

}  // namespace verbena::cli
