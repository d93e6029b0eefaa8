#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "provider/software/connect/manager.hpp"

namespace verbena::software {

/// A software device: its description, its port with its queue pairs, and its connection manager. A process
/// may have several, which reach each other as they reach those of other processes. Thread-safe, but port()
/// and manager() are for use under lock().
class Device final : public DeviceCore {
 public:
  struct Description {
    std::string name{};
    Network network{};
    /// Whether its queue pairs can be linked by their addresses, and not only by the connection manager.
    bool is_addressed = true;
    /// Otherwise it is the drop-in's, whose calls pass the gate by themselves.
    bool is_of_cpp_api = false;
    /// It comes after the ids and queue pairs have undergone the event, with no lock held.
    std::function<void(DeviceEvent event)> on_event{};
  };

  /// It lasts as long as the process. An exit waits a moment for what it still has to send.
  static std::shared_ptr<Device> create(const Description& description, const Seams& seams);
  /// Those of this process, oldest first.
  static std::vector<std::shared_ptr<Device>> all();
  Device(const Description& description, const Seams& seams);

  // These three are for one thread at a time, which holds no lock.

  /// Whether any id is bound to it.
  [[nodiscard]] bool has_ids() const;
  /// follow_partitions() comes after it.
  void undergo(DeviceEvent event);
  /// Has every queue pair and id of the process ask again whether it is cut off from its peer.
  static void follow_partitions();

  void admit(const char* call) const override;

  [[nodiscard]] const Network& network() const noexcept { return network_; }
  [[nodiscard]] Port& port() noexcept { return port_; }
  [[nodiscard]] Manager& manager() noexcept { return manager_; }

  [[nodiscard]] std::vector<PortInfo> ports() const override;
  std::shared_ptr<provider::ProtectionDomain> create_protection_domain() override;
  std::shared_ptr<provider::CompletionChannel> create_completion_channel() override;
  std::shared_ptr<provider::CompletionQueue> create_completion_queue(
      provider::CompletionQueueSetup setup) override;
  std::shared_ptr<provider::QueueSet> create_queue_set() override;
  std::shared_ptr<provider::SharedReceiveQueue> create_shared_receive_queue(
      std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) override;

 private:
  void deliver(Session& session, Session::Delivery delivery);

  const Network network_;
  const bool is_of_cpp_api_;
  const std::function<void(DeviceEvent event)> on_event_;
  Switchboard switchboard_;
  Port port_;
  Manager manager_;
};

}  // namespace verbena::software
