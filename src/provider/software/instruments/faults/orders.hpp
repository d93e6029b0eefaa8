#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "provider/software/instruments/faults/injector.hpp"

namespace verbena::software::faults {

/// Takes what `verbena inject` sends. Thread-safe.
class Orders {
 public:
  /// `injector` is called when the first order comes, on a device's thread with no lock held.
  explicit Orders(std::function<Injector&()> injector) : injector_(std::move(injector)) {}

  /// It needs the device's lock. The answer follows later, on the device's thread.
  void take(DeviceCore& device, std::string_view words, base::Descriptor caller);

 private:
  void carry_out(std::string_view words, const base::Descriptor& caller);

  const std::function<Injector&()> injector_;
  std::mutex mutex_;
  std::deque<std::uint64_t> latest_;  // An order comes once for each name at which the process listens.
};

}  // namespace verbena::software::faults
