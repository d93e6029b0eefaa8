#pragma once

#include <atomic>
#include <mutex>

#include "base/reactor.hpp"
#include "provider/device.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software {

enum class DeviceTimer : std::uint8_t { deadline, link, tick, resume, ready, look_again };

/// What can befall a whole device. Only an injected fault causes any of it.
enum class DeviceEvent : std::uint8_t { port_down, port_up, address_change, failure, removal };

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

  /// Whether it has failed or been removed. That is for good.
  [[nodiscard]] bool is_lost() const noexcept { return has_failed || is_removed; }
  [[nodiscard]] bool is_working() const noexcept { return !is_lost() && !is_port_down; }
  [[nodiscard]] bool is_cut_off_from(const Peer& peer) const noexcept {
    Gate* const gate = seams_.gate;
    return !is_working() || (gate != nullptr && gate->separates(*this, peer));
  }

  /// For a step of the C++ API, which on an adapter would make that call. It throws if the call is to fail.
  virtual void admit(const char* /*call*/) const {}

  // Device::undergo() sets these three.
  std::atomic<bool> is_port_down = false;
  std::atomic<bool> has_failed = false;
  std::atomic<bool> is_removed = false;

  /// How many links and sessions still have last bytes for a peer, which an exit would lose.
  std::atomic<std::uint32_t> unsettled = 0;

 private:
  const Seams& seams_;
  std::mutex mutex_;
  std::mutex starting_;
  std::atomic<base::Reactor*> reactor_ = nullptr;
};

}  // namespace verbena::software
