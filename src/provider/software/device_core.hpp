#pragma once

#include <atomic>
#include <mutex>

#include "base/reactor.hpp"
#include "provider/device.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software {

enum class DeviceTimer : std::uint8_t { deadline, link, tick, resume, ready, look_again };

/// What every part of a software device needs of the whole. A device lasts as long as its process, since its
/// thread does. Thread-safe.
class DeviceCore : public provider::Device {
 public:
  DeviceCore(provider::DeviceDescription description, const Seams& seams)
      : provider::Device(std::move(description)), seams_(seams) {}

  static DeviceCore& of(const std::shared_ptr<provider::Device>& device) noexcept {
    return static_cast<DeviceCore&>(*device);
  }

  /// The device thread. It starts on first use.
  [[nodiscard]] base::Reactor& reactor() {
    if (reactor_.load(std::memory_order_acquire) == nullptr) {
      const std::scoped_lock lock(starting_);
      if (reactor_.load(std::memory_order_relaxed) == nullptr) {
        reactor_.store(new base::Reactor("verbena-device"), std::memory_order_release);
      }
    }
    return *reactor_.load(std::memory_order_relaxed);
  }

  /// Guards the port, the connection manager and their sockets. It comes before a queue pair's lock, and is
  /// never held while waiting for a peer or for the program. No request needs it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  [[nodiscard]] const Seams& seams() const noexcept { return seams_; }

  /// How many links and sessions still have last bytes for a peer, which an exit would lose.
  std::atomic<std::uint32_t> unsettled = 0;

 private:
  const Seams& seams_;
  std::mutex mutex_;
  std::mutex starting_;
  std::atomic<base::Reactor*> reactor_ = nullptr;
};

}  // namespace verbena::software
