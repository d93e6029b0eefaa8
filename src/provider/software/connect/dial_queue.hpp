#pragma once

#include <list>
#include <map>

#include "provider/software/session/watch.hpp"
#include "verbena/base/address.hpp"

namespace verbena::software {

/// Lets a few dials to one TCP port be under way at once. Thousands would overflow the listener's backlog, or
/// a slow network's queues, and then look like a host that is down. It needs the device's lock.
class DialQueue {
  struct Target;

 public:
  /// A place in the queue, or among those that are under way.
  class Ticket {
   public:
    /// `watch` gets DeviceTimer::ready when its turn comes.
    Ticket(DialQueue& queue, const SocketAddress& address, const Watch& watch);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    [[nodiscard]] const SocketAddress& address() const noexcept { return target_->first; }
    [[nodiscard]] bool has_turn() const noexcept { return has_turn_; }
    void note_connected() noexcept;
    /// When the host last showed that it is there, to any of these dials.
    [[nodiscard]] Deadline latest_sign_of_life() const noexcept;

   private:
    DialQueue& queue_;
    const Watch& watch_;
    std::list<Ticket*> own_node_{this};
    std::list<Ticket*>::iterator place_ = own_node_.begin();
    std::map<SocketAddress, Target>::iterator target_;
    bool has_turn_ = false;
    bool is_connected_ = false;
  };

 private:
  struct Target {
    std::list<Ticket*> waiting;
    std::uint32_t under_way = 0;
    std::uint32_t connected = 0;
    Deadline heard = Clock::now();
  };

  std::map<SocketAddress, Target> targets_;
};

}  // namespace verbena::software
