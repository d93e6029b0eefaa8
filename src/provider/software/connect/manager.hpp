#pragma once

#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "provider/software/connect/port.hpp"
#include "provider/software/connect/port_table.hpp"

namespace verbena::software {

class CmId;

/// A device's connection manager: the tables in which its ids are found. CmId has the rest. It needs the
/// device's lock.
class Manager {
 public:
  /// The session of a connection, the client's number for it, and whether this end is the client.
  using ConnectionKey = std::tuple<const Session*, std::uint32_t, bool>;

  explicit Manager(Port& port) noexcept : port_(port) {}

  [[nodiscard]] Port& port() const noexcept { return port_; }
  [[nodiscard]] Switchboard& switchboard() const noexcept { return port_.directory().switchboard(); }

  [[nodiscard]] std::set<const CmId*> listeners() const {
    std::set<const CmId*> all;
    for (const auto& [door, id] : listeners_) {
      all.insert(id);
    }
    return all;
  }

  void deliver(Session& session, message::Management message);

  // These are for injected faults.

  [[nodiscard]] bool has_ids_of(const DeviceCore& device) const;
  /// For the ids that are bound to `device`.
  void undergo(const DeviceCore& device, DeviceEvent event);
  /// Cuts off the ids that are to be, and lets the others go on.
  void follow_partitions();
  /// Ends each connection that `is_chosen`, as if its peer had disconnected.
  void break_connections(const std::function<bool(const CmId& id)>& is_chosen);

 private:
  friend class CmId;

  /// What an id has said while it was cut off. The kernel would go on sending it, also once the id has gone.
  struct Delayed {
    Session::Use session;
    message::Management message;
    const DeviceCore* device;
    Peer peer;
  };

  /// `visit` may make and destroy ids.
  void for_each_id(const std::function<void(CmId& id)>& visit);

  Port& port_;
  PortTable ports_;
  std::map<std::uint64_t, CmId*> listeners_;  // By their doors.
  std::map<ConnectionKey, CmId*> connections_;
  std::uint32_t latest_connection_ = 0;
  std::set<CmId*> ids_;
  std::vector<Delayed> delayed_;
};

}  // namespace verbena::software
