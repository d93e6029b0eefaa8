#include "provider/software/software.hpp"

#include "base/barriers.hpp"
#include "provider/software/connect/listener.hpp"
#include "provider/software/memory/domain.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"
#include "provider/software/queues/shared_receive_queue.hpp"

namespace verbena::software {
namespace {

constexpr DeviceLimits software_limits{.max_region_size = std::uint64_t{1} << 46U,
                                       .max_message_size = provider::max_message_size,
                                       .max_regions = KeyTable::max_keys,
                                       .max_queue_pairs = 1U << 24U,
                                       .max_requests = 1U << 16U,
                                       .max_elements = max_elements,
                                       .max_read_elements = max_elements,
                                       .max_completions = 1U << 24U,
                                       .max_shared_receives = 1U << 20U,
                                       .max_initiator_depth = 128,
                                       .max_responder_resources = 128,
                                       .completion_vectors = 1};

class SoftwareDevice final : public provider::Device {
 public:
  SoftwareDevice()
      : provider::Device({.name = "software",
                          .kind = DeviceKind::software,
                          .limits = software_limits,
                          .capabilities = {.atomics = true,
                                           .immediate_data = true,
                                           .receiver_not_ready_retry = true,
                                           .confirms_delivery = true,
                                           .direct_write = true}}) {
    base::register_for_remote_fences();
  }

  [[nodiscard]] std::vector<PortInfo> ports() const override {
    return {{.number = 1,
             .active = true,
             .link_layer = "software",
             .max_message_size = provider::max_message_size}};
  }
  std::shared_ptr<provider::ProtectionDomain> create_protection_domain() override {
    return base::make_owned<Domain>(shared_from_this());
  }
  std::shared_ptr<provider::CompletionChannel> create_completion_channel() override {
    return base::make_owned<CompletionChannel>(shared_from_this());
  }
  std::shared_ptr<provider::CompletionQueue> create_completion_queue(
      provider::CompletionQueueSetup setup) override {
    return base::make_owned<PollingQueue>(shared_from_this(), std::move(setup));
  }
  std::shared_ptr<provider::SharedReceiveQueue> create_shared_receive_queue(
      std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) override {
    return base::make_owned<SharedReceiveQueue>(std::move(domain), limits);
  }
};

struct DeviceOfProcess {
  std::shared_ptr<provider::Device> device = base::make_owned<SoftwareDevice>();
};

/// Running out of something is no verdict on the transport, so that is left to each connection to report.
struct ShmProbe {
  ShmProbe() {
    try {
      base::create_shared_file("verbena-probe", 0);
    } catch (const Error& error) {
      if (error.code() != Errc::limit_reached) {
        failure = Error(Errc::unsupported, "use the shm transport",
                        "memfd_create is refused: " + error.cause(), "allow that system call, or use tcp");
      }
    }
  }

  std::optional<Error> failure;
};

}  // namespace

std::shared_ptr<provider::Device> device() { return base::per_process<DeviceOfProcess>().device; }

std::optional<Error> why_shm_is_unavailable() { return base::per_process<ShmProbe>().failure; }

std::shared_ptr<provider::Listener> bind(const SocketAddress& address, const ConnectionOptions& options,
                                         bool port_is_held) {
  device();  // Registers for fences while the background thread has not started, which is quicker.
  return base::make_owned<Listener>(address, options, port_is_held);
}

std::shared_ptr<provider::Connection> open(const std::optional<SocketAddress>& source,
                                           const SocketAddress& destination,
                                           const ConnectionOptions& options) {
  device();
  return base::make_owned<Connection>(source, destination, options);
}

}  // namespace verbena::software
