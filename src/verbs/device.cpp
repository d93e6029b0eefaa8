#include "verbena/verbs/device.hpp"

#include "provider/hardware/hardware.hpp"
#include "provider/internals.hpp"
#include "provider/software/software.hpp"

namespace verbena {

using detail::Internals;

std::string_view to_string(DeviceKind kind) noexcept {
  switch (kind) {
    case DeviceKind::software:
      return "software";
    case DeviceKind::infiniband:
      return "InfiniBand";
    case DeviceKind::roce:
      return "RoCE";
    case DeviceKind::iwarp:
      return "iWARP";
  }
  return "unknown";
}

std::optional<Error> why_unavailable(Transport transport) {
  if (transport == Transport::shm) {
    return software::why_shm_is_unavailable();
  }
  if (transport == Transport::hardware) {
    try {
      hardware::devices();
    } catch (const Error& error) {
      return error;
    }
  }
  return std::nullopt;
}

std::vector<Device> Device::list(TransportSet transports) {
  const TransportSet allowed = transports.or_default();
  const bool only_hardware = allowed == Transport::hardware;
  std::vector<Device> devices;
  if (only_hardware || (allowed.contains(Transport::hardware) && !why_unavailable(Transport::hardware))) {
    for (auto& device : hardware::devices()) {
      devices.push_back(Internals::wrap<Device>(std::move(device)));
    }
  }
  if (!only_hardware) {
    devices.push_back(software());
  }
  return devices;
}

Device Device::open(std::string_view name) {
  if (Device device = software(); name == device.name()) {
    return device;
  }
  std::string names;
  for (const Device& device : list(TransportSet::all())) {
    if (device.name() == name) {
      return device;
    }
    names += (names.empty() ? "" : ", ") + device.name();
  }
  const auto missing = why_unavailable(Transport::hardware);
  throw Error(Errc::unsupported, fmt::format("open device '{}'", name),
              missing ? missing->cause() : "there is no such device", "choose from " + names);
}

Device Device::software() { return Internals::wrap<Device>(software::device()); }

const std::string& Device::name() const { return object().description().name; }
DeviceKind Device::kind() const { return object().description().kind; }
const DeviceLimits& Device::limits() const { return object().description().limits; }
const Capabilities& Device::capabilities() const { return object().description().capabilities; }
std::vector<PortInfo> Device::ports() const { return Internals::live(*this).ports(); }
ibv_context* Device::native_handle() const { return object().native_handle(); }

}  // namespace verbena
