#pragma once

#include <map>
#include <set>
#include <tuple>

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

 private:
  friend class CmId;

  Port& port_;
  PortTable ports_;
  std::map<std::uint64_t, CmId*> listeners_;  // By their doors.
  std::map<ConnectionKey, CmId*> connections_;
  std::uint32_t latest_connection_ = 0;
};

}  // namespace verbena::software
