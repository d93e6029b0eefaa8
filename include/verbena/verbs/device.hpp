#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/base/error.hpp"
#include "verbena/base/transport.hpp"
#include "verbena/detail/handle.hpp"

struct ibv_context;

namespace verbena {

/// What sort of device it is.
enum class DeviceKind : std::uint8_t {
  software,    ///< verbena's own, which serves `shm` and `tcp`.
  infiniband,  ///< An InfiniBand adapter.
  roce,        ///< An RDMA over Converged Ethernet adapter.
  iwarp,       ///< An iWARP adapter.
};

/// "software", "InfiniBand", "RoCE" or "iWARP".
VERBENA_API std::string_view to_string(DeviceKind kind) noexcept;

/// The most that a device grants.
struct DeviceLimits {
  std::uint64_t max_region_size = 0;          ///< Bytes in one MemoryRegion.
  std::uint32_t max_message_size = 0;         ///< Bytes in one request.
  std::uint32_t max_regions = 0;              ///< Registrations at one time.
  std::uint32_t max_queue_pairs = 0;          ///< Queue pairs at one time.
  std::uint32_t max_requests = 0;             ///< Slots in a send or receive queue.
  std::uint32_t max_elements = 0;             ///< Scatter/gather elements in a request.
  std::uint32_t max_read_elements = 0;        ///< Scatter/gather elements in a read.
  std::uint32_t max_completions = 0;          ///< Capacity of a CompletionQueue.
  std::uint32_t max_shared_receives = 0;      ///< Slots in a SharedReceiveQueue; 0 if it has none.
  std::uint32_t max_initiator_depth = 0;      ///< Reads and atomics that a queue pair has under way.
  std::uint32_t max_responder_resources = 0;  ///< Reads and atomics that a queue pair serves at once.
  std::uint32_t completion_vectors = 0;       ///< Interrupts over which completion queues can be spread.
};

/// What can be done. A device reports what its best connection offers; ask the connection itself before
/// relying on a feature, since one device serves several kinds of peer.
struct Capabilities {
  bool atomics = false;                   ///< Fetch-and-add and compare-and-swap.
  bool immediate_data = false;            ///< Send and write with immediate.
  bool receiver_not_ready_retry = false;  ///< A send that finds no receive can wait for one.
  bool iwarp_framing = false;             ///< The wire protocol is iWARP.
  bool read_needs_remote_write = false;   ///< The local buffer of a read needs Access::remote_write.
  bool confirms_delivery = false;         ///< A send or write completes only once the peer has it.
  bool direct_write = false;              ///< QueuePair::try_write() can succeed.
  bool pins_memory = false;               ///< Registered memory is locked in RAM, whether it is used or not.

  /// Whether all fields agree.
  bool operator==(const Capabilities&) const = default;
};

/// One port of a device.
struct PortInfo {
  std::uint8_t number = 0;             ///< From 1.
  bool active = false;                 ///< Whether it can carry traffic.
  std::string link_layer{};            ///< "InfiniBand", "Ethernet" or "software".
  std::uint32_t mtu = 0;               ///< Bytes in a packet; 0 where there are no packets.
  std::uint32_t max_message_size = 0;  ///< Bytes in one request.
};

/// An RDMA adapter, or the software device. A shared handle; thread-safe.
class VERBENA_API Device : public detail::Handle<provider::Device> {
 public:
  /// An empty handle.
  Device() noexcept = default;

  /// The devices that serve `transports`, adapters first. Throws Errc::unsupported, with the cause, only if
  /// the set is `hardware` alone and there is none.
  static std::vector<Device> list(TransportSet transports = {});
  /// The device called `name`. Throws Errc::unsupported, listing the names that exist.
  static Device open(std::string_view name);
  /// The software device, which every machine has.
  static Device software();

  /// Such as "mlx5_0" or "software".
  [[nodiscard]] const std::string& name() const;
  /// What sort of device it is.
  [[nodiscard]] DeviceKind kind() const;
  /// The most that it grants.
  [[nodiscard]] const DeviceLimits& limits() const;
  /// What its best connection offers.
  [[nodiscard]] const Capabilities& capabilities() const;
  /// Its ports, as they are now.
  [[nodiscard]] std::vector<PortInfo> ports() const;
  /// The libibverbs object, which verbena still owns. Null on the software device.
  [[nodiscard]] ibv_context* native_handle() const;
};

/// Why `transport` cannot be used on this machine, with the remedy, or nothing if it can. Thread-safe.
VERBENA_API std::optional<Error> why_unavailable(Transport transport);

}  // namespace verbena
