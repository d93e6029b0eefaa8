#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "provider/completions.hpp"
#include "provider/memory.hpp"
#include "verbena/verbs/device.hpp"

namespace verbena {
struct SharedReceiveQueueLimits;
}

namespace verbena::provider {

struct DeviceDescription {
  std::string name{};
  DeviceKind kind = DeviceKind::software;
  DeviceLimits limits{};
  Capabilities capabilities{};
};

/// A provider has one object for each device, so handles compare equal when they mean the same one.
/// The caller has checked every size against the limits.
class Device : public Object, public std::enable_shared_from_this<Device> {
 public:
  explicit Device(DeviceDescription description) : description_(std::move(description)) {}

  [[nodiscard]] const DeviceDescription& description() const noexcept { return description_; }

  [[nodiscard]] virtual std::vector<PortInfo> ports() const = 0;
  virtual std::shared_ptr<ProtectionDomain> create_protection_domain() = 0;
  virtual std::shared_ptr<CompletionChannel> create_completion_channel() = 0;
  virtual std::shared_ptr<CompletionQueue> create_completion_queue(CompletionQueueSetup setup) = 0;
  virtual std::shared_ptr<QueueSet> create_queue_set() = 0;
  /// `domain` is one of this device's.
  virtual std::shared_ptr<SharedReceiveQueue> create_shared_receive_queue(
      std::shared_ptr<ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) = 0;
  [[nodiscard]] virtual ibv_context* native_handle() const noexcept { return nullptr; }

 private:
  DeviceDescription description_;
};

}  // namespace verbena::provider
